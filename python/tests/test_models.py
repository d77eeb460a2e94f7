import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers
from layers import relative_error

import bqtune
from bqtune.models import load_model

IDS = torch.arange(3, 150, 7)[None]
OURS = "--engine", "bqtune"


def formats(model):
    modules = model.named_modules()
    return {name: each.matrix.format for name, each in modules if hasattr(each, "matrix")}


@pytest.fixture
def assert_loads_right(convert):
    """The reference takes no part of this package: it is Transformers on a decoded checkpoint."""

    def check(model, folder):
        reference = transformers.AutoModelForCausalLM.from_pretrained(
            convert(folder, "--to", "f32"), dtype=torch.float32
        )
        logits = model(IDS.to(model.device)).logits
        assert relative_error(logits, reference(IDS).logits) <= 1e-4
        return reference

    return check


def edited(folder, destination, edit):
    """A copy of the folder, after `edit(tensors, config)`."""
    shutil.copytree(folder, destination, dirs_exist_ok=True)
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    edit(tensors, config)
    safetensors.torch.save_file(tensors, destination / "model.safetensors")
    (destination / "config.json").write_text(json.dumps(config))
    return destination


def test_a_mixed_model_generates_what_plain_pytorch_does(mixed, assert_loads_right, device):
    model = load_model(mixed, device=device, dtype=torch.float32)
    assert len(formats(model)) == 14
    for name, format in formats(model).items():
        assert format == ("nvfp4" if "mlp" in name else "mxfp8")
    reference = assert_loads_right(model, mixed)
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False}
    generated = model.generate(IDS.to(device), **options)
    assert generated.cpu().equal(reference.generate(IDS, **options))
    assert model.to(torch.float16)(IDS.to(device)).logits.dtype == torch.float16


def test_a_decoded_model_is_plain_pytorch(mixed, assert_loads_right):
    model = load_model(mixed, dtype=torch.float32, decoded=True)
    assert not formats(model)
    assert_loads_right(model, mixed)


@pytest.mark.parametrize(("format", "dialect"), [("fp8_block", "fp8"), ("mxfp4", "mlx")])
def test_other_dialects(llama, convert, assert_loads_right, format, dialect):
    folder = convert(llama, "--to", format, "--dialect", dialect, *OURS)
    model = load_model(folder, dtype=torch.float32)
    assert set(formats(model).values()) == {format}
    assert_loads_right(model, folder)


def test_a_head_that_is_tied_to_a_quantized_embedding(make_model, convert, assert_loads_right):
    source = make_model("llama", tie_word_embeddings=True)
    folder = convert(source, "--to", "mxfp8", "--fqns", "model.embed_tokens")
    model = load_model(folder, dtype=torch.float32)
    assert isinstance(model.model.embed_tokens, bqtune.Embedding)
    model.tie_weights()
    model.init_weights()
    assert model.lm_head.payload is model.model.embed_tokens.payload
    assert_loads_right(model, folder)


def test_an_embedding_with_its_own_forward_is_decoded(make_model, convert, assert_loads_right):
    folder = convert(make_model("gemma3_text"), "--to", "mxfp8", "--fqns", "model.embed_tokens")
    with pytest.warns(UserWarning, match="model.embed_tokens, run on decoded"):
        model = load_model(folder, dtype=torch.float32)
    assert formats(model) == {"lm_head": "mxfp8"}
    assert_loads_right(model, folder)


def test_affine_weights(llama, assert_loads_right, tmp_path):
    def make_head_affine(tensors, config):
        rows = len(tensors["lm_head.weight"])
        tensors["lm_head.weight"] = torch.randint(256, (rows, 64)).byte().view(torch.uint32)
        tensors["lm_head.scales"] = torch.rand(rows, 1)
        tensors["lm_head.biases"] = torch.randn(rows, 1)
        config["quantization"] = {"group_size": 64, "bits": 8}

    folder = edited(llama, tmp_path, make_head_affine)
    model = load_model(folder, dtype=torch.float32)
    assert formats(model) == {"lm_head": "affine8_g64"}
    assert_loads_right(model, folder)


@pytest.mark.parametrize("name", ["mixed", "qwen", "gpt_oss"])
def test_a_saved_model_loads_again(name, request, tmp_path):
    model = load_model(request.getfixturevalue(name))
    model.save_pretrained(tmp_path)
    again = load_model(tmp_path)
    assert formats(again) == formats(model)
    assert again(IDS).logits.equal(model(IDS).logits)
    with pytest.raises(ValueError, match="quant_method"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def test_a_decoded_model_is_saved_for_transformers(qwen, tmp_path):
    model = load_model(qwen, decoded=True)
    model.save_pretrained(tmp_path)
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert again(IDS).logits.equal(model(IDS).logits)


def test_a_whole_model_compiles_and_exports(qwen):
    model = load_model(qwen)
    expected = model(IDS, use_cache=False).logits
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    exported = torch.export.export(model, (IDS,), {"use_cache": False}).module()
    for each in compiled, exported:
        assert each(IDS, use_cache=False).logits.equal(expected)


FEW = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}


def experts_of(model):
    return model.model.layers[1].mlp.experts


@pytest.fixture(scope="module")
def qwen(make_model, convert):
    return convert(make_model("qwen3_moe", **QWEN), "--to", "nvfp4", *OURS)


@pytest.fixture(scope="module")
def gpt_oss(make_model, tmp_path_factory):
    """With biases, and experts in MXFP4 under the names that it is published with."""

    def quantize_experts(tensors, config):
        for name in [name for name in tensors if name.endswith("_proj")]:
            parts = [bqtune.quantize(each.T, "mxfp4") for each in tensors.pop(name)]
            tensors[f"{name}_blocks"] = torch.stack([p.codes for p in parts]).unflatten(2, (-1, 16))
            tensors[f"{name}_scales"] = torch.stack([p.scales.view(torch.uint8) for p in parts])
            tensors[f"{name}_bias"].normal_()
        config["quantization_config"] = {"quant_method": "mxfp4"}

    source = make_model("gpt_oss", **FEW)
    return edited(source, tmp_path_factory.mktemp("gpt_oss"), quantize_experts)


@pytest.mark.parametrize("model_type", ["mixtral", "granitemoe"])
def test_experts_with_other_names_and_function(model_type, make_model, convert, assert_loads_right):
    source = make_model(model_type, hidden_act="gelu_pytorch_tanh", **FEW)
    folder = convert(source, "--to", "fp8_block", *OURS)
    model = load_model(folder, dtype=torch.float32)
    functions = [each.problem.function for each in model.modules() if type(each) is bqtune.Experts]
    assert functions == ["gelu_tanh"] * 2
    assert_loads_right(model, folder)


@pytest.mark.parametrize(("name", "gating"), [("qwen", "separate"), ("gpt_oss", "interleaved")])
def test_a_mixture_runs_as_one_operation(name, gating, request, assert_loads_right, device):
    folder = request.getfixturevalue(name)
    model = load_model(folder, dtype=torch.float32, device=device)
    assert experts_of(model).problem.gating == gating
    assert_loads_right(model, folder)
    assert_loads_right(load_model(folder, dtype=torch.float32, decoded=True), folder)


def test_experts_in_two_formats_are_gathered(qwen, convert, assert_loads_right):
    folder = convert(qwen, "--to", "mxfp8", "--fqns", "down_proj", *OURS)
    model = load_model(folder, dtype=torch.float32)
    assert experts_of(model).up_proj.problem.format == "nvfp4"
    assert experts_of(model).down_proj.problem.format == "mxfp8"
    assert_loads_right(model, folder)


def test_affine_experts_in_mlxs_stacks(make_model, assert_loads_right, tmp_path):
    def stack_experts(tensors, config):
        for first in [name for name in tensors if ".experts.0." in name]:
            values = [tensors.pop(first.replace("experts.0", f"experts.{i}")) for i in range(4)]
            parts = [bqtune.quantize(each, "affine4_g32") for each in values]
            name = first.replace("experts.0", "switch_mlp").removesuffix(".weight")
            tensors[f"{name}.weight"] = torch.stack([p.codes for p in parts]).view(torch.uint32)
            for index, suffix in enumerate(["scales", "biases"]):
                tensors[f"{name}.{suffix}"] = torch.stack([p.scales[..., index] for p in parts])
            for expert, part in enumerate(parts):
                decoded[first.replace("experts.0", f"experts.{expert}")] = part.dequantize()
        config["quantization"] = {"group_size": 32, "bits": 4}

    source, decoded = make_model("qwen3_moe", **QWEN), {}
    model = load_model(edited(source, tmp_path / "mlx", stack_experts), dtype=torch.float32)
    assert experts_of(model).gate_proj.problem.format == "affine4_g32"
    assert_loads_right(model, edited(source, tmp_path / "plain", lambda t, _: t.update(decoded)))


def test_a_function_that_libbq_lacks_is_gathered(make_model, convert, assert_loads_right):
    folder = convert(make_model("mixtral", hidden_act="mish", **FEW), "--to", "mxfp8")
    model = load_model(folder, dtype=torch.float32)
    assert type(experts_of(model).down_proj) is bqtune.Gather
    assert_loads_right(model, folder)


def test_experts_that_are_partly_plain_are_decoded(qwen, convert, assert_loads_right):
    folder = convert(qwen, "--to", "f32", "--fqns", "experts.2.up_proj", *OURS)
    with pytest.warns(UserWarning, match="mlp.experts, run on decoded"):
        assert_loads_right(load_model(folder, dtype=torch.float32), folder)


def test_an_absent_expert_is_named(qwen, tmp_path):
    def drop(tensors, _):
        for name in [name for name in tensors if "layers.1.mlp.experts.2.up_proj" in name]:
            del tensors[name]

    with pytest.raises(ValueError, match=r"layers\.1\.mlp\.experts.*expert 2 has no up_proj"):
        load_model(edited(qwen, tmp_path, drop))


def test_a_weight_that_transformers_alters_is_refused(mixed, monkeypatch):
    monkeypatch.setattr(transformers.LlamaForCausalLM, "_keep_in_fp32_modules_strict", ["o_proj"])
    with pytest.raises(ValueError, match=r"o_proj\.weight.*casts"):
        load_model(mixed)


DAMAGE = {
    r"missing.*model\.norm\.weight": lambda tensors, _: tensors.pop("model.norm.weight"),
    r"layers\.0\.mlp\.up_proj": lambda tensors, _: tensors.pop(
        "model.layers.0.mlp.up_proj.weight_scale"
    ),
    "architectures is": lambda _, config: config.update(architectures=["Unheard"]),
    "mismatch": lambda _, config: config.update(intermediate_size=128),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_model_is_refused(mixed, tmp_path, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        load_model(edited(mixed, tmp_path, DAMAGE[message]))
