"""Fused q, k and v, and gate and up: fewer products, and the answers of separate layers."""

import copy
import functools
import gc
import pickle
import threading
import weakref

import pytest
import torch
import transformers
from layers import relative_error
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.models.llama import modeling_llama as llama
from transformers.models.qwen3 import modeling_qwen3 as qwen3
from transformers.models.whisper import modeling_whisper as whisper

import bqtune
from bqtune import siblings
from bqtune.forwards import Use, shared_use
from bqtune.models import load_model

IDS = torch.arange(3, 150, 7)[None]
MODES = [torch.no_grad, torch.inference_mode]
LAYERS = "q", "k", "v"


class Products(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function is torch.ops.bqtune.linear.default
        return function(*args, **kwargs or {})


def products_in(function, *arguments):
    with Products() as products:
        function(*arguments)
    return products.count


def pair(forward, device="cpu", format="mxfp8"):
    """A module with this forward whose layers are fused, and one whose layers are not."""
    kind, site = type("Parent", (torch.nn.Module,), {"forward": forward}), {"dtype": torch.float32}
    tensors = [bqtune.quantize(torch.randn(n, 64), format) for n in (64, 32, 32)]
    biases = torch.randn(64), None, None
    whole = bqtune.Linear(tensors, device=device, **site)
    parts = siblings.split(whole, biases, [False] * 3)
    fused, apart = kind(), kind()
    for name, part, tensor, bias in zip(LAYERS, parts, tensors, biases, strict=True):
        fused.add_module(name, part)
        apart.add_module(name, bqtune.Linear(tensor, bias, device=device, **site))
    siblings.watch(fused)
    return fused, apart


def assert_same(got, expected):
    assert relative_error(torch.cat(got, -1), torch.cat(expected, -1).cpu()) <= 1e-5


def usual(self, x, memory):
    return self.q(x), self.k(x), self.v(x)


def backwards(self, x, memory):
    return self.v(x), self.q(x), self.k(x)


def crossing(self, x, memory):
    states = x if memory is None else memory
    return self.q(x), self.k(states), self.v(states)


def crossing_later(self, x, memory):
    q = self.q(x)
    states = x if memory is None else memory
    return q, self.k(states), self.v(states)


def rebinding(self, x, memory):
    q = self.q(x)
    x = memory
    return q, self.k(x), self.v(x)


def twice(self, x, memory):
    return self.q(x), self.k(x), self.v(x), self.k(x)


def viewing(self, x, memory):
    return self.q(x).view(-1), self.k(x).view(-1), self.v(x).view(-1)


def scaling_its_input(self, x, memory):
    q = self.q(x)
    x *= 2
    return q, self.k(x), self.v(x)


def writing_to_a_view(self, x, memory):
    first = x[0]
    q = self.q(x)
    first.zero_()
    return q, self.k(x), self.v(x)


def writing_by_index(self, x, memory):
    rows, q = x.view(-1), self.q(x)
    rows[0] = 5
    return q, self.k(x), self.v(x)


def lending_its_input(self, x, memory):
    return self.q(x), torch.nn.ReLU(True)(x), self.k(x), self.v(x)


def lending_a_view(self, x, memory):
    rows = x.view(-1)
    return self.q(x), torch.nn.ReLU(True)(rows), self.k(x), self.v(x)


def lending_its_base(self, rows, memory):
    x = rows.view(-1, 64)
    return self.q(x), torch.nn.ReLU(True)(rows), self.k(x), self.v(x)


@functools.wraps(usual)
def disguised(self, x, memory):
    return self.q(x), self.k(x.mul_(2)), self.v(x)


def looping(self, x, memory):
    for _ in range(2):
        x.mul_(2)
        results = (self.q(x),) if _ == 0 else (self.k(x), self.v(x))
    return results


def with_other_inputs(self, x, memory):
    return self.q(x), self.k(memory), self.v(memory)


def through_a_helper(self, x, memory):
    return usual(self, x, memory)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("forward", "products"),
    [(usual, 1), (backwards, 1), (crossing, 2), (crossing_later, 2), (rebinding, 2), (twice, 2),
     (viewing, 1)],
)  # fmt: skip
def test_any_order_and_inputs(forward, products, mode, device):
    assert shared_use(forward, LAYERS) == Use()
    fused, apart = pair(forward, device)
    with mode():
        x, memory = torch.randn(2, 5, 64, device=device)
        assert_same(fused(x, memory), apart(x, memory))
        assert products_in(fused, x, memory) == products


@pytest.mark.parametrize(
    "forward",
    [scaling_its_input, writing_to_a_view, writing_by_index, lending_its_input, looping,
     lending_a_view, lending_its_base, disguised, with_other_inputs, through_a_helper, len],
)  # fmt: skip
def test_a_forward_that_may_write_to_its_input_is_not_fused(forward):
    assert shared_use(forward, LAYERS) is None


@pytest.mark.parametrize(
    ("parent", "layers", "strided"),
    [
        (llama.LlamaAttention, "q_proj k_proj v_proj", "q_proj k_proj v_proj"),
        (llama.LlamaMLP, "gate_proj up_proj", "gate_proj up_proj"),
        (qwen3.Qwen3Attention, "q_proj k_proj v_proj", "v_proj"),
        (whisper.WhisperAttention, "q_proj k_proj v_proj", "q_proj"),
    ],
)
def test_a_result_is_copied_unless_its_strides_cannot_matter(parent, layers, strided):
    assert shared_use(parent.forward, tuple(layers.split())) == Use(frozenset(strided.split()))


def test_a_write_that_pytorch_counts_is_seen_whatever_the_source_said():
    fused, apart = pair(writing_to_a_view)
    x = torch.randn(5, 64)
    assert_same(fused(x.clone(), None), apart(x.clone(), None))


@pytest.mark.parametrize("clone", [lambda module: module, copy.deepcopy])
def test_a_forward_that_is_patched_later_shares_nothing(clone):
    fused, apart = pair(usual)
    type(apart).forward, x = scaling_its_input, torch.randn(5, 64)
    fused = clone(fused)
    with torch.inference_mode():
        assert_same(fused(x.clone(), None), apart(x.clone(), None))


@pytest.mark.parametrize("kind", [bqtune.Linear, bqtune.Embedding])
def test_nothing_is_tied_to_a_part(kind):
    with pytest.raises(ValueError, match="fused with others"):
        kind(pair(usual)[0].k)


def double(module, args, *_):
    if getattr(module, "out_features", None) == 32 or isinstance(module, Doubling):
        args[0].data.mul_(2)


class Doubling(torch.nn.Sequential):
    def forward(self, x):
        return self[0](x.mul_(2))


def doubling(forward):
    return lambda x: forward(x.mul_(2))


INTRUSIONS = {
    "before": lambda parent: parent.k.register_forward_pre_hook(double),
    "after": lambda parent: parent.k.register_forward_hook(double),
    "everywhere": lambda _: torch.nn.modules.module.register_module_forward_pre_hook(double),
    "patch": lambda parent: setattr(parent.k, "forward", doubling(parent.k.forward)),
    "wrapper": lambda parent: parent.add_module("k", Doubling(parent.k)),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("intrusion", INTRUSIONS)
def test_hooks_and_wrappers_may_write_to_the_input(intrusion, mode):
    x, results = torch.randn(5, 64), []
    for parent in pair(usual):
        handle = INTRUSIONS[intrusion](parent)
        with mode():
            results.append(parent(x.clone(), None))
        if handle:
            handle.remove()
    assert_same(*results)


@torch.inference_mode()
def test_nothing_is_shared_outside_a_call_even_one_that_failed():
    fused, apart = pair(crossing)
    x = torch.randn(5, 64)
    with pytest.raises((ValueError, RuntimeError), match="last dimension"):
        fused(x, x[:, :3])
    fused.q(x)
    x *= 2
    assert_same([fused.k(x)], [apart.k(x)])


def test_threads_keep_their_products_apart():
    barrier, results = threading.Barrier(2, timeout=60), {}

    def in_step(self, x, memory):
        q = self.q(x)
        barrier.wait()
        k = self.k(x)
        barrier.wait()
        return q, k, self.v(x)

    def run(index):
        with Products() as products:
            results[index] = fused(inputs[index], None), products

    (fused, apart), inputs = pair(in_step), torch.randn(2, 5, 64)
    threads = [threading.Thread(target=run, args=(index,)) for index in range(2)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    for index, x in enumerate(inputs):
        assert_same(results[index][0], usual(apart, x, None))
        assert results[index][1].count == 1


@pytest.fixture(scope="module")
def folder(make_model, convert):
    source = make_model("llama", attention_bias=True)
    return convert(source, "--to", "nvfp4", "--engine", "bqtune")


@pytest.fixture
def model(folder, device):
    return load_model(folder, dtype=torch.float32, device=device)


def logits(model):
    return model(IDS.to(model.device), use_cache=False).logits


def test_a_model_has_four_products_in_a_layer(model, folder):
    apart = load_model(folder, dtype=torch.float32, fuse=False)
    assert (products_in(logits, model), products_in(logits, apart)) == (8, 14)
    assert relative_error(logits(model), logits(apart)) <= 1e-4
    assert model.get_memory_footprint() <= apart.get_memory_footprint()
    ours, theirs = model.state_dict(), apart.state_dict()
    assert list(ours) == list(theirs)
    assert all(ours[key].cpu().float().equal(theirs[key].float()) for key in ours)


def test_a_compiled_model_shares_its_products(model):
    counts = []

    def backend(graph, _):
        counts.append(sum("bqtune.linear" in str(node.target) for node in graph.graph.nodes))
        return graph

    model.set_attn_implementation("eager")  # traced, SDPA gets a mask, and so another kernel
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    assert logits(compiled).equal(logits(model))
    assert logits(compiled).equal(logits(model))
    assert counts == [8]


def test_a_captured_graph_follows_its_input(device):
    if device == "cpu":
        pytest.skip("only a GPU captures graphs")
    fused, apart = pair(usual, device)
    x, graph = torch.randn(5, 64, device=device), torch.cuda.CUDAGraph()
    fused(x, None)
    with torch.cuda.graph(graph):
        results = fused(x, None)
    x.normal_()
    graph.replay()
    assert_same(results, apart(x, None))


@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_with_other_tensor_scales_loads(model, folder, assign):
    apart = load_model(folder, dtype=torch.float32, fuse=False)
    state = {k: v * 1.5 if k.endswith(("_2", "bias")) else v for k, v in apart.state_dict().items()}
    apart.load_state_dict(state)
    address = model.model.layers[0].mlp.up_proj.payload.data_ptr()
    on_device = {key: each.to(model.device) for key, each in state.items()}
    model.load_state_dict(on_device, assign=assign)
    assert relative_error(logits(model), logits(apart)) <= 1e-4
    assert products_in(logits, model) == 8
    assert assign or model.model.layers[0].mlp.up_proj.payload.data_ptr() == address


def test_a_part_is_read_and_updated_alone():
    fused, apart = pair(usual)
    new, x = bqtune.quantize(torch.randn(32, 64), "mxfp8"), torch.randn(5, 64)
    for parent in fused, apart:
        parent.k.update(new)
        parent.v.load_state_dict(parent.k.state_dict(), assign=True)
    assert fused.k.read().dequantize().equal(new.dequantize())
    assert fused.k.weight.clone().equal(new.dequantize())
    assert_same(fused(x, None), apart(x, None))


def test_a_part_that_cannot_stay_fused_is_refused(model):
    before, up = logits(model), model.model.layers[0].mlp.up_proj
    with pytest.raises(ValueError, match="tensor scales"):
        up.update(bqtune.quantize(torch.randn(160, 64), "nvfp4"))
    assert logits(model).equal(before)


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: m.to("cpu").to(m.dtype)],
)
def test_a_copy_is_still_fused(model, clone):
    expected, other = logits(model).cpu(), clone(model)
    assert relative_error(logits(other), expected) <= 1e-4
    assert products_in(logits, other) == 8


def test_a_dropped_module_frees_its_payload_at_once():
    fused, _ = pair(usual)
    fused(torch.randn(5, 64), None)
    payload = weakref.ref(fused.q.payload)
    gc.disable()
    try:
        del fused
        assert payload() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_generating_with_a_static_cache(model, backend):
    """Transformers compiles the decoding step, and on a GPU Inductor captures it."""
    config = transformers.CompileConfig(fullgraph=True, backend=backend)
    config.mode, config._compile_all_devices = config.mode if backend == "inductor" else None, True
    ids, options = IDS.to(model.device), {"max_new_tokens": 6, "min_new_tokens": 6}
    got = model.generate(ids, cache_implementation="static", compile_config=config, **options)
    assert got.equal(model.generate(ids, **options))
