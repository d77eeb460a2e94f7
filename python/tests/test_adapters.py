"""peft's adapters. The reference is the decoded model."""

import pytest
import torch
from layers import relative_error
from test_siblings import logits, products_in

from bqtune.models import load_model

peft = pytest.importorskip("peft")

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


@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}])
def test_training_an_adapter_is_refused(folder, checkpointing):
    model, ids = load_model(folder, **FLOATS), torch.arange(3, 20)[None]
    if checkpointing:
        model.gradient_checkpointing_enable(checkpointing)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"])).train()
    loss = model(ids, labels=ids, use_cache=False).loss
    with pytest.raises(RuntimeError, match="no gradient"):
        loss.backward()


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
