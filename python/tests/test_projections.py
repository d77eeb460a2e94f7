"""Models and programs that read a loaded layer's weight."""

import pytest
import torch
from layers import relative_error
from test_siblings import IDS, logits

import bqtune
from bqtune.models import load_model

FLOATS = {"dtype": torch.float32}


@pytest.mark.parametrize("form", [False, "auto"])
def test_mamba_computes_with_a_weight(form, make_model, convert, device):
    source = make_model("mamba", time_step_rank=32, state_size=16, expand=2, intermediate_size=128)
    folder = convert(source, "--to", "mxfp8", "--engine", "bqtune")
    model = load_model(folder, device=device, quantize_activations=form, **FLOATS)
    assert isinstance(model.backbone.layers[0].mixer.dt_proj, bqtune.Linear)
    decoded = load_model(folder, decoded=True, **FLOATS)
    assert relative_error(logits(model), logits(decoded)) <= 1e-4
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False}
    assert model.generate(IDS.to(device), **options).cpu().equal(decoded.generate(IDS, **options))


class Reader(torch.nn.Sequential):
    def forward(self, x):
        return x.to(self[1].weight.dtype) @ self[0].weight.T


def test_a_compiled_graph_decodes_only_what_it_reads(mixed):
    attention = load_model(mixed, **FLOATS).model.layers[0].self_attn
    reader, x = Reader(attention.v_proj, attention.o_proj), torch.randn(3, 64)
    expected = x @ attention.v_proj.read().dequantize().T
    assert torch.compile(reader, backend="aot_eager", fullgraph=True)(x).equal(expected)
    program = torch.export.export(reader, (x,))
    assert sum("bqtune.embedding" in str(node.target) for node in program.graph.nodes) == 1


WRITES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "data": lambda layer: layer.weight.data.zero_(),
    "index": lambda layer: layer.weight.__setitem__(0, 1),
    "view": lambda layer: layer.weight[0].zero_(),
    "out": lambda layer: torch.ones(64, 64, out=layer.weight),
    "initializer": lambda layer: torch.nn.init.normal_(layer.weight),
    "new data": lambda layer: setattr(layer.weight, "data", torch.ones(64, 64)),
    "new weight": lambda layer: setattr(layer, "weight", torch.nn.Parameter(torch.ones(64, 64))),
}


def test_a_weight_is_read_like_any_other_and_never_written(mixed):
    layer = load_model(mixed, **FLOATS).model.layers[0].self_attn.o_proj
    values = layer.read().dequantize()
    assert layer.weight.shape == values.shape
    assert layer.weight.tolist() == values.tolist()
    for write in WRITES.values():
        with pytest.raises(RuntimeError, match=r"cannot be written|Inplace update"):
            write(layer)
    assert layer.half().weight.equal(values.half())
