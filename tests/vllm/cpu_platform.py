"""A platform plug-in that lets vLLM's ordinary wheel, which is built for CUDA, run on a CPU.

It is vLLM's own CPU platform, with PyTorch in place of the operators for attention, routing and
gathering that it lacks. The loader, the layers, the scheduler and the server are untouched.
"""

import itertools

import torch
from vllm.platforms.cpu import CpuPlatform


def store(key, value, keys, values, slots, *_):
    """The caches are [block, head, position in the block, width]."""
    live = (slots >= 0).nonzero()[:, 0]
    block, place = slots[live] // keys.shape[2], slots[live] % keys.shape[2]
    keys[block, :, place], values[block, :, place] = key[live], value[live]


def find_slots(starts, positions, table, slots, block_size):
    for row, (first, last) in enumerate(itertools.pairwise(starts.tolist())):
        places = positions[first:last]
        slots[first:last] = table[row, places // block_size] * block_size + places % block_size


def attend(query, keys, values, out, starts, lengths, scale, causal, alibi, window, table, *rest):
    cap, _, sinks, *_ = rest
    assert causal
    assert alibi is None
    heads = query.shape[1]
    for row, length in enumerate(lengths.tolist()):
        first, last = starts[row : row + 2].tolist()
        blocks = table[row, : -(-length // keys.shape[2])].long()
        k, v = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length].float()
            for cache in (keys, values)
        )
        k, v = (each.repeat_interleave(heads // len(each), 0) for each in (k, v))
        scores = query[first:last].transpose(0, 1).float() @ k.mT * scale
        if cap:
            scores = cap * torch.tanh(scores / cap)
        age = torch.arange(length - (last - first), length)[:, None] - torch.arange(length)
        scores.masked_fill_((age < 0) | (age >= (window if window > 0 else length)), -torch.inf)
        if sinks is not None:
            scores = torch.cat([scores, sinks.float()[:, None, None].expand(-1, len(age), 1)], -1)
        out[first:last] = (scores.softmax(-1)[..., :length] @ v).transpose(0, 1)


def attend_latent(out, query, cache, scale, table, lengths):
    for row, length in enumerate(lengths.tolist()):
        past = cache[table[row, : -(-length // cache.shape[1])].long()].flatten(0, 1)[:length]
        shares = (query[row].float() @ past.float().T * scale).softmax(-1)
        out[row] = shares @ past[:, : out.shape[-1]].float()


def route(weights, ids, _, logits, renormalize=False, bias=None, *rest):
    assert bias is None
    top, chosen = logits.float().softmax(-1).topk(ids.shape[1])
    weights.copy_(top / top.sum(-1, keepdim=True) if renormalize else top)
    ids.copy_(chosen)


def gather_rows(self, tensors, dim=0, sizes=None):
    gathered = [None] * self.world_size
    torch.distributed.all_gather_object(gathered, tensors, self.cpu_group)
    return [torch.cat(each, dim) for each in zip(*gathered, strict=True)]


def scatter_sums(self, tensor, dim=-1, sizes=None):
    total = tensor.clone()
    torch.distributed.all_reduce(total, group=self.cpu_group)
    return total.split(sizes, dim)[self.rank_in_group]


class Platform(CpuPlatform):
    @classmethod
    def get_device_communicator_cls(cls):
        from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator

        CpuCommunicator.all_gatherv, CpuCommunicator.reduce_scatterv = gather_rows, scatter_sums
        return super().get_device_communicator_cls()

    @classmethod
    def import_kernels(cls):
        ops = torch.ops._C
        ops.init_cpu_memory_env = ops.get_scheduler_metadata = lambda *_: None
        ops.cpu_attn_reshape_and_cache, ops.cpu_attention_with_kv_cache = store, attend
        ops.mla_decode_kvcache, ops.compute_slot_mapping_kernel_impl = attend_latent, find_slots
        ops.silu_and_mul = ops.gelu_tanh_and_mul = None  # 0.26 looks these up, and never calls them
        torch.ops._moe_C.topk_softmax = route

    @classmethod
    def pre_register_and_update(cls, parser=None):
        """vLLM inspects each architecture in a new process, to keep CUDA out of this one."""
        from vllm.model_executor.models import registry

        registry._run_in_subprocess = lambda function: function()

    @classmethod
    def check_and_update_config(cls, config):
        config.compilation_config.custom_ops = ["none"]  # each layer's own PyTorch form
        config.kernel_config.enable_jit_warmup = False
        super().check_and_update_config(config)
