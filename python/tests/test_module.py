"""Casts, moves, copies and state_dict, for both kinds of module."""

import copy
import pickle
import re

import pytest
import safetensors.torch
import torch
from layers import BLOCK_FORMATS, K, N, assert_product, random_tensor

import bqtune


@pytest.fixture(params=[bqtune.Linear, bqtune.Embedding])
def make(request):
    return lambda tensor, **options: request.param(tensor, dtype=torch.float32, **options)


def weights_in_use(module):
    """W, from the module's own forward."""
    if isinstance(module, bqtune.Linear):
        return module(torch.eye(K).to(module.weight)).T.cpu()
    return module(torch.arange(N, device=module.weight.device)).cpu()


def assert_computes_with(module, tensor):
    torch.testing.assert_close(weights_in_use(module), tensor.dequantize(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("format", ["fp8_block", "nvfp4"])
def test_a_cast_changes_the_activations_and_leaves_the_payload(make, format):
    tensor = random_tensor(format)
    module = make(tensor)
    stored = {name: (each, each.clone()) for name, each in module.named_buffers() if each.numel()}
    assert weights_in_use(module.to(torch.bfloat16)).dtype == torch.bfloat16
    assert weights_in_use(module.type(torch.float16)).dtype == torch.float16
    assert_computes_with(module.float(), tensor)
    for name, (buffer, values) in stored.items():
        assert module.get_buffer(name) is buffer
        torch.testing.assert_close(buffer, values, rtol=0, atol=0, equal_nan=True)


def test_a_module_moves_to_a_device_and_back(make, device):
    tensor = random_tensor()
    module = make(tensor).to(device)
    assert {buffer.device.type for buffer in module.buffers()} == {device}
    assert_computes_with(module, tensor)
    assert_computes_with(module.cpu(), tensor)


def test_a_refused_move_loses_nothing():
    tensor = random_tensor()
    linear = bqtune.Linear(tensor, dtype=torch.float32)
    with pytest.raises(bqtune.Error, match="meta"):
        linear.to("meta")
    assert_computes_with(linear, tensor)


@pytest.mark.parametrize("format", BLOCK_FORMATS)
def test_state_dict_is_a_canonical_checkpoint(make, format, device, tmp_path):
    tensor = random_tensor(format)
    state = make(tensor, device=device).half().state_dict(prefix="layer.")
    assert len(state) == (3 if format == "nvfp4" else 2)
    for key, array in ("layer.weight", tensor.codes), ("layer.weight_scale", tensor.scales):
        assert state[key].dtype == array.dtype
        assert state[key].view(torch.uint8).equal(array.view(torch.uint8))
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    read = bqtune.Checkpoint(tmp_path).read("layer")
    assert read.matrix == tensor.matrix
    assert read.dequantize().equal(tensor.dequantize())


@pytest.mark.parametrize("assign", [False, True])
def test_load_state_dict_is_in_place_unless_it_assigns(make, assign, device):
    with torch.inference_mode():
        module = make(random_tensor(), device=device)
    tensor = random_tensor()
    before = list(module.buffers())
    module.load_state_dict(make(tensor).state_dict(), assign=assign)
    assert_computes_with(module, tensor)
    assert all(a is b for a, b in zip(before, module.buffers(), strict=True)) != assign


def test_the_bias_is_part_of_the_state():
    source, target = (bqtune.Linear(random_tensor(), torch.randn(N)) for _ in range(2))
    target.load_state_dict(source.state_dict())
    assert target.bias.equal(source.bias)


DAMAGE = {
    "without weight_scale": lambda state: state.pop("weight_scale"),
    "the codes are": lambda state: state.update(weight=torch.ones(N, K)),
    "the scales are": lambda state: state.update(weight_scale=state["weight_scale"][1:]),
    "(?i)nan": lambda state: state["weight_scale"].view(torch.uint8).fill_(0x7F),
    "tensor.scale": lambda state: state["weight_scale_2"].fill_(-1),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_state_is_refused_and_loses_nothing(make, message):
    tensor = random_tensor()
    module, state = make(tensor), make(random_tensor()).state_dict()
    DAMAGE[message](state)
    with pytest.raises(RuntimeError, match=message):
        module.load_state_dict(state, strict=False)
    assert_computes_with(module, tensor)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_has_its_own_weights(make, clone, device):
    first, second = random_tensor(), random_tensor()
    original = make(first, device=device)
    copied = clone(original)
    assert_computes_with(copied, first)
    copied.update(second)
    assert_computes_with(copied, second)
    assert_computes_with(original, first)
    assert_computes_with(clone(copied), second)


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("offset", [0, 16, 64])
def test_a_payload_that_pytorch_wrote_is_read_afresh(offset, counted):
    linear = bqtune.Linear(random_tensor(), dtype=torch.float32)
    memory = bqtune.devices.allocate(len(linear.payload) + offset, linear.payload.device)
    linear.payload = memory[offset:]
    for scale in 1, 100:
        tensor = bqtune.quantize(scale * torch.randn(N, K), "nvfp4")
        (linear.payload if counted else linear.payload.data).copy_(bqtune.Linear(tensor).payload)
        assert_computes_with(linear, tensor)
        assert linear.read().dequantize().equal(tensor.dequantize())
        second_copy = bqtune.payload._entry_of(linear.payload).own_storage
        assert (second_copy is None) == (offset % 64 == 0)


def test_state_dict_follows_a_write_that_pytorch_does_not_count(device):
    target, source = (
        bqtune.Gather([bqtune.quantize(s * torch.randn(N, K), "nvfp4") for s in ss], device=device)
        for ss in ((1, 2), (30, 400))
    )
    target.payload.data.copy_(source.payload)
    x, ids = torch.randn(3, K).to(target.weight), torch.tensor([[0, 1]] * 3, device=device)
    assert target(x, ids).equal(source(x, ids))
    assert target.state_dict()["weight_scale_2"].equal(source.state_dict()["weight_scale_2"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("way", ["update", "copy"])
def test_a_layer_that_has_run_takes_a_tiny_block(way, dtype, device):
    """x is zero at every other block."""
    values, x = torch.randn(N, K), torch.zeros(4, K, device=device, dtype=dtype)
    values[:, 32:] *= 2**20
    values[:, :32] *= 2**-10
    x[:, :32].normal_()
    tensor = bqtune.quantize(values, "mxfp4")
    linear = bqtune.Linear(random_tensor("mxfp4"), device=device, dtype=dtype)
    linear(x)
    if way == "update":
        linear.update(tensor)
    else:
        linear.payload.data.copy_(bqtune.Linear(tensor, device=device).payload)
    assert_product(linear(x), x, tensor)


def test_the_cpu_surveys_copied_scales_afresh():
    """These weights overflow a float, so only the portable kernel may take them."""
    tensor = random_tensor("mxfp8")
    linear, x = bqtune.Linear(tensor), torch.randn(4, K).bfloat16() * 2**-40
    linear(x)
    tensor.scales.view(torch.uint8).fill_(250)
    source = bqtune.Linear(tensor)
    linear.payload.data.copy_(source.payload)
    assert linear(x).isfinite().all()
    assert linear(x).equal(source(x))


def test_a_payload_without_a_serial_gets_one():
    """Release 0.1.0 wrote none."""
    tensors = [random_tensor("mxfp4") for _ in range(2)]
    old = [bqtune.Linear(tensor).payload.numpy().tobytes() for tensor in tensors]
    old = [re.sub(rb', "serial": "\w{16}"}', b"}" + b" " * 30, each) for each in old]
    linear = bqtune.Linear(tensors[0], dtype=torch.float32)
    linear.payload = bqtune.devices.allocate(len(old[0]) + 16, linear.payload.device)[16:]
    for tensor, stored in zip(tensors, old, strict=True):
        assert b"serial" not in stored
        linear.payload.data.copy_(torch.frombuffer(bytearray(stored), dtype=torch.uint8))
        assert_computes_with(linear, tensor)
