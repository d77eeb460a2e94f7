"""The residual and RMSNorm, folded into the layers on either side."""

import io

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import bqtune
from bqtune.benchmark import FusedDecoder, Shape
from bqtune.weight import Weight

HIDDEN, INNER, EPSILON = 200, 128, 0.25
BOUNDS = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-5}

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def weights(n, k, format="fp8_channel"):
    return bqtune.quantize(torch.randn(n, k) * k**-0.5, format)


class Block(torch.nn.Module):
    def __init__(self, device, dtype=torch.bfloat16, offset=0.0, **form):
        super().__init__()
        place = {"device": device, "dtype": dtype, **form}
        self.output = bqtune.Linear(weights(HIDDEN, INNER), torch.randn(HIDDEN), **place)
        gate = {"function": "silu", "gating": "stacked"}
        bias = torch.randn(2 * INNER)
        self.gate_up = bqtune.Linear(weights(2 * INNER, HIDDEN), bias, **gate, **place)
        self.down = bqtune.Linear(weights(HIDDEN, INNER), **place)
        self.register_buffer("gain", torch.randn(HIDDEN, device=device).to(dtype))
        self.offset = offset

    def forward(self, x, residual):
        h, normed = self.output.add_norm(x, residual, self.gain, EPSILON, self.offset)
        return self.down.add(self.gate_up(normed), h), normed.tensor()

    def reference(self, x, residual):
        def multiply(layer, x):
            bias = None if layer.bias is None else layer.bias.double().cpu()
            return functional.linear(x, layer.read().dequantize().double(), bias)

        h = residual.double().cpu() + multiply(self.output, x.double().cpu())
        normed = functional.rms_norm(h, [HIDDEN], self.gain.double().cpu() + self.offset, EPSILON)
        gate, up = multiply(self.gate_up, normed).chunk(2, -1)
        return h + multiply(self.down, functional.silu(gate) * up), normed


class Operators(TorchDispatchMode):
    def __enter__(self):
        self.names = []
        super().__enter__()
        return self.names

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "bqtune":
            self.names.append(operator._opname)
        return operator(*arguments, **(keywords or {}))


def inputs(rows, device, dtype=torch.bfloat16, size=1.0):
    """The residual's rows have gaps."""
    x, residual = torch.randn(*rows, INNER), size * torch.randn(*rows, HIDDEN + 3)
    return x.to(device, dtype), residual.to(device, dtype)[..., :HIDDEN]


def assert_close(got, wanted, bound):
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours.double().cpu() - theirs).norm() <= bound * theirs.norm()


FUSED = ["fused_linear_norm", "fused_linear", "fused_linear"]


@pytest.mark.parametrize(
    ("dtype", "offset", "size", "operators"),
    [
        (torch.bfloat16, 0.0, 1.0, FUSED),
        (torch.bfloat16, 1.0, 1e6, FUSED),
        (torch.float32, 1.0, 1.0, FUSED),
        # Here h times the gain would overflow.
        (torch.float16, 9.0, 1e4, ["fused_linear", "linear", "fused_linear"]),
    ],
)
@pytest.mark.parametrize("rows", [(), (0,), (2, 35)])
def test_a_block_matches_float64(dtype, offset, size, operators, rows, device):
    block, given = Block(device, dtype, offset), inputs(rows, device, dtype, size)
    assert_close(block(*given), block.reference(*given), BOUNDS[dtype])
    with Operators() as names:
        block(*given)
    assert names == operators


def test_quantized_activations_are_those_of_the_whole_norm(device):
    block, (x, residual) = Block(device, quantize_activations=True), inputs([5], device)
    h = residual + block.output(x)
    normed = functional.rms_norm(h, [HIDDEN], block.gain, EPSILON)
    assert block(x, residual)[0].equal(h + block.down(block.gate_up(normed)))


@pytest.mark.parametrize(
    ("form", "folds"),
    [({}, True), ({"scaling": "static", "input_scale": 0.1}, False)],
)
def test_auto_folds_unless_its_scale_is_fixed(form, folds, device):
    block, given = Block(device, quantize_activations="auto", **form), inputs([3], device)
    assert_close(block(*given), block.reference(*given), 0.06)
    with Operators() as names:
        block(*given)
    assert names == (FUSED if folds else ["linear"] * 3)


def test_a_float32_residual_stays_so(device):
    block, (x, residual) = Block(device), inputs([5], device)
    h, _ = block.output.add_norm(x, residual.float(), block.gain, EPSILON)
    assert h.equal(residual.float() + block.output(x))


class Doubled(bqtune.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize(
    "double",
    [
        lambda layer: layer.register_forward_hook(lambda _, __, y: 2 * y),
        lambda layer: layer.register_forward_pre_hook(lambda _, given: 2 * given[0]),
        lambda layer: setattr(layer, "forward", lambda x: 2 * bqtune.Linear.forward(layer, x)),
        lambda layer: setattr(layer, "__class__", Doubled),
    ],
    ids=["hook", "pre_hook", "patch", "subclass"],
)
def test_what_changes_a_layers_call_changes_its_sum(double):
    block, (x, residual) = Block("cpu"), inputs([3], "cpu")
    wanted = residual + 2 * block.down(x)
    double(block.down)
    assert block.down.add(x, residual).equal(wanted)
    assert block.down.add_norm(x, residual, block.gain, EPSILON)[0].equal(wanted)


def test_several_products_take_one_norm_and_one_residual(device):
    parts = [weights(n, HIDDEN, "fp8_block") for n in (72, 128)]
    joined, block = bqtune.Linear(parts, device=device), Block(device)
    assert len(joined.problems) == 2
    h, normed = block.output.add_norm(*inputs([3], device), block.gain, EPSILON)
    wanted = (h + joined(normed.tensor())).double().cpu()
    assert_close([joined.add(normed, h)], [wanted], BOUNDS[h.dtype])
    assert joined.add_norm(normed, h, block.gain, EPSILON)[0].equal(joined.add(normed, h))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"residual": torch.zeros(4, HIDDEN).bfloat16()}, "shape of the residual is"),
        ({"gain": torch.ones(HIDDEN - 1)}, "shape of the gain is"),
        ({"epsilon": 0.0}, "epsilon is 0.0"),
        ({"x": bqtune.Normed(torch.zeros(3, INNER).bfloat16(), torch.ones(3, 1), 1)}, "x_squares"),
    ],
)
def test_bad_operands_are_named_even_after_a_good_call(change, message):
    block, (x, residual) = Block("cpu"), inputs([3], "cpu")
    good = {"x": x, "residual": residual, "gain": block.gain, "epsilon": EPSILON}
    block.output.add_norm(**good)
    with pytest.raises(ValueError, match=message):
        block.output.add_norm(**good | change)


def test_there_is_no_gradient():
    block, (x, residual) = Block("cpu"), inputs([3], "cpu")
    with pytest.raises(RuntimeError, match="no gradient"):
        block(x, residual.requires_grad_())[0].sum().backward()


def test_one_compiled_or_exported_graph_serves_any_token_count(device):
    block, tokens = Block(device), {0: torch.export.Dim("tokens")}
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True, dynamic=True)
    file = io.BytesIO()
    program = torch.export.export(block, inputs([3], device), dynamic_shapes=[tokens, tokens])
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    with torch._dynamo.config.patch(error_on_recompile=True):
        for count in 3, 70:
            given = inputs([count], device)
            assert compiled(*given)[0].equal(block(*given)[0])
            assert loaded(*given)[0].equal(block(*given)[0])


@needs_cuda
def test_a_cuda_graph_sees_new_inputs():
    block, given = Block("cuda"), inputs([1], "cuda")
    block(*given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, _ = block(*given)
    for each in *given, block.gain:
        each.normal_()
    graph.replay()
    assert y.equal(block(*given)[0])


def test_only_its_owner_declares_a_payload_unchanging(monkeypatch):
    declared = []
    monkeypatch.setattr(Weight, "declare_unchanging", lambda _, value: declared.append(value))
    block = Block("cpu")
    block.load_state_dict(Block("cpu").state_dict())
    block.down.payload.data.copy_(Block("cpu").down.payload)
    block(*inputs([1], "cpu"))
    assert declared == []
    FusedDecoder(Shape(2, 128, 128, 4, 2, 50, 3), "fp8_block", "bf16", "cpu")
    assert declared == [True] * 8


@needs_cuda
def test_a_cuda_call_sees_a_write_that_pytorch_does_not_count():
    block, other = Block("cuda"), Block("cuda")
    layer, payloads = block.gate_up, [each.gate_up.payload.clone() for each in (other, block)]
    _, normed = block.output.add_norm(*inputs([1], "cuda"), block.gain, EPSILON)

    def run(payload, wait=lambda: None):
        torch.bitwise_or(payload, 0, out=layer.payload.data)  # a kernel, which a copy may not be
        wait()
        return layer(normed)

    wanted = torch.stack([run(each, torch.cuda.synchronize) for each in payloads] * 20)
    assert not wanted[0].equal(wanted[1])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = torch.stack([run(each) for each in payloads * 20])
    graph.replay()
    assert got.equal(wanted)
    assert "dependent_launch" not in layer.explain(1, finishes_norm=True).params


@needs_cuda
def test_an_unchanging_layer_starts_early_on_cuda_even_after_an_update():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("only Hopper starts early without a table")
    block, given = Block("cuda"), inputs([1], "cuda")
    wanted, _ = block(*given)
    block.gate_up.declare_unchanging()
    block.load_state_dict(block.state_dict())
    assert "dependent_launch" in block.gate_up.explain(1, finishes_norm=True).params
    assert block(*given)[0].equal(wanted)
