"""peft's adapters, and models that read a layer's weight. The reference is the decoded model."""

import peft
import pytest
import torch
from layers import relative_error
from test_siblings import IDS, logits, products_in

import bqtune
from bqtune.models import load_model

FLOATS = {"dtype": torch.float32}
ADAPTERS = {
    "every layer": {"target_modules": "all-linear"},
    "some parts": {"target_modules": ["k_proj", "up_proj"]},
    "embedding": {"target_modules": ["embed_tokens"]},
    "DoRA": {"target_modules": ["v_proj", "down_proj"], "use_dora": True},
}


def by_peft(model, adapter):
    return peft.PeftModel.from_pretrained(model, adapter)


def by_transformers(model, adapter):
    model.load_adapter(adapter)
    return model


@pytest.fixture(scope="module")
def folder(mixed, convert):
    return convert(mixed, "--to", "mxfp8", "--fqns", "model.embed_tokens", "--engine", "bqtune")


def save_adapter(folder, destination, **settings):
    """Returns the logits of the decoded model with it, and without."""
    decoded = load_model(folder, decoded=True, **FLOATS)
    before = logits(decoded)
    tuned = peft.get_peft_model(decoded, peft.LoraConfig(r=4, **settings))
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data += 0.2 * torch.randn_like(parameter)
    tuned.save_pretrained(destination, save_embedding_layers=False)
    after = logits(tuned.eval()).detach()
    assert relative_error(after, before) > 0.05
    return after, before


@pytest.mark.parametrize("load", [by_peft, by_transformers])
@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_gives_what_it_does_on_decoded_weights(name, load, folder, tmp_path, device):
    _, bare = save_adapter(folder, tmp_path, **ADAPTERS[name])
    expected = logits(load(load_model(folder, decoded=True, **FLOATS), str(tmp_path)))
    assert relative_error(expected, bare) > 0.05
    model = load(load_model(folder, device=device, **FLOATS), str(tmp_path))
    assert relative_error(logits(model), expected) <= 1e-4
    assert products_in(logits, model) == 8


@pytest.mark.parametrize("safe_merge", [False, True])
def test_an_adapter_is_unloaded_but_never_merged(folder, tmp_path, safe_merge):
    expected, bare = save_adapter(folder, tmp_path, **ADAPTERS["every layer"])
    model = by_peft(load_model(folder, **FLOATS), str(tmp_path))
    with pytest.raises(RuntimeError, match="leave an adapter unmerged"):
        model.merge_and_unload(safe_merge=safe_merge)
    assert relative_error(logits(model), expected) <= 1e-4
    assert relative_error(logits(model.unload()), bare) <= 1e-4


@pytest.mark.parametrize("load", [by_peft, by_transformers])
def test_an_adapter_of_experts_is_refused(load, make_model, convert, tmp_path):
    source = make_model("mixtral", num_local_experts=4, num_experts_per_tok=2)
    folder = convert(source, "--to", "mxfp8", "--engine", "bqtune")
    save_adapter(folder, tmp_path, target_modules=["q_proj"], target_parameters=["down_proj"])
    with pytest.raises(ValueError, match=r"experts\.down_proj.*is quantized"):
        load(load_model(folder, **FLOATS), str(tmp_path))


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


def test_a_compiled_graph_decodes_only_what_it_reads(folder):
    attention = load_model(folder, **FLOATS).model.layers[0].self_attn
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


def test_a_weight_is_read_like_any_other_and_never_written(folder):
    layer = load_model(folder, **FLOATS).model.layers[0].self_attn.o_proj
    values = layer.read().dequantize()
    assert layer.weight.shape == values.shape
    assert layer.weight.tolist() == values.tolist()
    for write in WRITES.values():
        with pytest.raises(RuntimeError, match=r"cannot be written|Inplace update"):
            write(layer)
    assert layer.half().weight.equal(values.half())
