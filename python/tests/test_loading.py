"""load_model's arguments, and the problems that it binds."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from layers import relative_error
from test_models import QWEN, edited
from test_siblings import IDS, logits, products_in

import bqtune
from bqtune.forms import saved_settings
from bqtune.models import load_model

FLOATS = {"dtype": torch.float32}
OURS = "--engine", "bqtune"
COMMIT = "c" * 40


def layers_of(model):
    return [each for each in model.modules() if hasattr(each, "problems")]


def test_from_pretraineds_arguments(mixed):
    options = {"attn_implementation": "eager", "use_cache": False, "low_cpu_mem_usage": True}
    model, report = load_model(mixed, dtype="auto", output_loading_info=True, **options)
    assert (model.config._attn_implementation, model.config.use_cache) == ("eager", False)
    assert (model.dtype, model.name_or_path) == (torch.float32, str(mixed))
    assert not report["missing_keys"]
    config = transformers.AutoConfig.from_pretrained(mixed, rms_norm_eps=0.5)
    model = load_model(mixed.parent, subfolder=mixed.name, config=config, torch_dtype="float16")
    assert (model.dtype, model.model.norm.variance_epsilon) == (torch.float16, 0.5)
    assert config.quantization_config


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cpu", "device_map": "auto"}, "both given"),
        ({"device_map": {"model": "cpu"}}, 'no device for "lm_head.weight"'),
        ({"device_map": {"model": "cpu", "lm_head": "disk"}}, 'on "disk"'),
        ({"device_map": "auto", "max_memory": {"cpu": 1000}}, "for want of memory"),
        ({"quantize_activations": "yes"}, "quantize_activations is 'yes'"),
        ({"activation_format": "nvfp4"}, "activation_format is 'nvfp4'"),
        ({"activation_format": "mxfp8", "quantize_activations": False}, "turned off"),
        ({"dtype": "int8"}, "expected bfloat16"),
        ({"variant": "fp16", "tp_plan": "auto"}, "does not take tp_plan, variant"),
        ({"devise": "cpu"}, "devise"),
    ],
)
def test_bad_arguments(mixed, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        load_model(mixed, **options)


def test_an_id_is_found_in_the_hubs_cache(mixed, tmp_path):
    repository = tmp_path / "models--someone--tiny"
    shutil.copytree(mixed, repository / "blobs")
    (snapshot := repository / "snapshots" / COMMIT).mkdir(parents=True)
    for file in mixed.iterdir():
        (snapshot / file.name).symlink_to(f"../../blobs/{file.name}")
    (repository / "refs").mkdir()
    (repository / "refs/next").write_text(COMMIT)
    options = {"cache_dir": tmp_path, "local_files_only": True}
    model = load_model("someone/tiny", revision="next", **options)
    assert logits(model).equal(logits(load_model(mixed)))
    with pytest.raises(OSError, match="revision"):
        load_model("someone/tiny", **options)
    with pytest.raises(bqtune.Error, match="No such file"):
        load_model("./someone/tiny")


@pytest.mark.slow
def test_an_id_is_downloaded_without_its_other_files(tmp_path):
    model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct", cache_dir=tmp_path)
    assert logits(model).isfinite().all()
    fetched = {file.name for file in tmp_path.glob("*/snapshots/*/*")}
    assert fetched == {"config.json", "generation_config.json", "model.safetensors"}


def test_a_models_own_code_runs_only_if_it_is_trusted(mixed, tmp_path, monkeypatch):
    own = {"architectures": ["Mine"], "auto_map": {"AutoModelForCausalLM": "mine.Mine"}}
    folder = edited(mixed, tmp_path / "model", lambda _, config: config.update(own))
    code = "from transformers import LlamaForCausalLM\nclass Mine(LlamaForCausalLM): pass\n"
    (folder / "mine.py").write_text(code)
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path))
    with pytest.raises(ValueError, match="trust_remote_code"):
        load_model(folder)
    model = load_model(folder, trust_remote_code=True)
    assert type(model).__name__ == "Mine"
    assert logits(model).equal(logits(load_model(mixed)))


@pytest.mark.parametrize("device_map", ["auto", "balanced", "sequential", "one", "split"])
def test_a_device_map(mixed, device, device_map):
    other = {"cpu": "cpu:0", "cuda": 0}[device]
    maps = {"one": device, "split": {"": "cpu", "model.layers.1": other, "lm_head": other}}
    model = load_model(mixed, device_map=maps.get(device_map, device_map), **FLOATS)
    assert relative_error(logits(model), logits(load_model(mixed, **FLOATS))) <= 1e-4
    assert model.generate(IDS.to(model.device), max_new_tokens=2).shape == (1, IDS.shape[1] + 2)
    assert products_in(logits, model) == 8
    if device_map == "split":
        places = [layer.mlp.up_proj.payload.device.type for layer in model.model.layers]
        assert places == ["cpu", device]
        assert model.hf_device_map["model.layers.1"] == (0 if device == "cuda" else "cpu")


def test_an_inferred_map_counts_packed_bytes(make_model, convert):
    folder = convert(make_model("llama", num_hidden_layers=16), "--to", "nvfp4", *OURS)
    size = load_model(folder, decoded=True).get_memory_footprint()
    assert layers_of(load_model(folder, device_map="auto", max_memory={"cpu": size // 2}))
    with pytest.raises(ValueError, match="for want of memory"):
        load_model(folder, device_map="auto", max_memory={"cpu": size // 2}, decoded=True)


def calibrated(source, destination, format, algorithm):
    """As ModelOpt writes it, with scales of inputs that differ among the parts."""

    def quantize(tensors, config):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            tensor, module = bqtune.quantize(tensors[name], format), name.removesuffix(".weight")
            tensors |= {name: tensor.codes, f"{name}_scale": tensor.scales}
            if format == "nvfp4":
                tensors[f"{name}_scale_2"] = torch.tensor(1e-3 if "v_proj" in name else 4e-4)
            tensors[f"{module}.input_scale"] = torch.tensor(0.25 if "k_proj" in name else 0.125)
            tensors[f"{module}.input_scale"] *= "experts.1." not in name  # it was never reached
        config["quantization_config"] = {"quant_method": "modelopt", "quant_algo": algorithm}

    return edited(source, destination, quantize)


@pytest.fixture(scope="module")
def checkpoints(make_model, convert, tmp_path_factory, mixed):
    sparse = make_model("qwen3_moe", **QWEN, hidden_size=192, head_dim=64, mlp_only_layers=[0])
    return {
        "weight-only": mixed,
        "dynamic": convert(sparse, "--to", "fp8_block", "--dialect", "fp8", *OURS),
        "static": calibrated(sparse, tmp_path_factory.mktemp("static"), "fp8_tensor", "FP8"),
        "nvfp4": calibrated(sparse, tmp_path_factory.mktemp("nvfp4"), "nvfp4", "NVFP4"),
        "gathered": convert(convert(sparse, "--to", "mxfp4", *OURS), "--to", "mxfp8", "--fqns",
                            "down_proj", *OURS),
    }  # fmt: skip


@pytest.mark.parametrize(
    ("name", "asked", "form", "scaling", "scale"),
    [
        ("weight-only", None, False, "dynamic", None),
        ("weight-only", "auto", "auto", "dynamic", None),
        ("dynamic", None, "auto", "dynamic", None),
        ("dynamic", False, False, "dynamic", None),
        ("static", None, "auto", "static", 0.25),
        ("static", True, True, "static", 0.25),
        ("nvfp4", None, "auto", "dynamic", 0.25),
    ],
)
def test_activations_follow_the_checkpoint(
    checkpoints, name, asked, form, scaling, scale, tmp_path
):
    model = load_model(checkpoints[name], quantize_activations=asked, **FLOATS)
    forms = {
        (p.quantize_activations, p.scaling) for each in layers_of(model) for p in each.problems
    }
    assert forms == {(form, scaling)}
    assert model.model.layers[0].self_attn.q_proj.input_scale == scale
    error = relative_error(
        logits(model), logits(load_model(checkpoints[name], decoded=True, **FLOATS))
    )
    assert 1e-3 < error < 0.5 if form is True else error <= 1e-4  # the CPU has no native W8A8

    model.save_pretrained(tmp_path)
    again = load_model(tmp_path, quantize_activations=True if form is True else None, **FLOATS)
    assert [each.problems for each in layers_of(again)] == [e.problems for e in layers_of(model)]
    ours, theirs = model.state_dict(), again.state_dict()
    assert all(ours[key].float().equal(theirs[key].float()) for key in ours | theirs)
    again.load_state_dict(ours)


@pytest.mark.parametrize(
    ("format", "declares", "options", "form", "x_format"),
    [
        ("int4_g32", True, {}, "auto", "fp8_channel"),
        ("mxfp4", True, {"quantize_activations": True}, True, "fp8_channel"),
        ("mxfp4", True, {"quantize_activations": False}, False, "weights"),
        ("nvfp4", False, {"activation_format": "fp8_block"}, "auto", "fp8_block"),
        ("mxfp8", False, {"activation_format": "fp8_block"}, False, "weights"),
    ],
)
def test_w4a8(make_model, convert, tmp_path, format, declares, options, form, x_format):
    def declare(_, config):
        for group in config["quantization_config"]["config_groups"].values():
            inputs = {"type": "float", "num_bits": 8, "strategy": "token", "dynamic": True}
            group["input_activations"] = inputs if declares else None

    def forms(model):
        problems = (problem for each in layers_of(model) for problem in each.problems)
        return {(each.quantize_activations, each.activation_format) for each in problems}

    sparse = make_model("qwen3_moe", **QWEN, hidden_size=192, head_dim=64, mlp_only_layers=[0])
    source = convert(sparse, "--to", format, "--dialect", "compressed-tensors", *OURS)
    folder = edited(source, tmp_path / "declared", declare)
    model = load_model(folder, **options, **FLOATS)
    assert forms(model) == {(form, x_format)}
    error = relative_error(logits(model), logits(load_model(folder, decoded=True, **FLOATS)))
    assert 1e-3 < error < 0.3 if form is True else error <= 1e-4
    if format != "int4_g32":
        model.save_pretrained(tmp_path / "saved")
        assert forms(load_model(tmp_path / "saved", **FLOATS)) == {(form and "auto", x_format)}


def test_a_format_with_two_forms_is_saved_as_weight_only(make_model, convert):
    source = convert(make_model("qwen3", **QWEN), "--to", "mxfp4", *OURS)
    model = load_model(source, activation_format="fp8_block", **FLOATS)
    model.model.layers[0] = load_model(source, quantize_activations=True, **FLOATS).model.layers[0]
    assert saved_settings(model) == {"quant_algo": "MIXED_PRECISION", "quantized_activations": []}


def test_fused_parts_load_the_largest_input_scale(checkpoints):
    model = load_model(checkpoints["static"], **FLOATS)
    model.load_state_dict(load_model(checkpoints["static"], fuse=False).state_dict())
    assert model.model.layers[0].self_attn.q_proj.input_scale == 0.25


def command(*arguments):
    program = Path(os.environ["BQ_LIBRARY_DIR"], "bqtune")
    return subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout


def misses_of(folder, log, monkeypatch, **options):
    monkeypatch.setenv("BQ_MISS_LOG", str(log))
    logits(load_model(folder, **options).to("cpu"))
    monkeypatch.delenv("BQ_MISS_LOG")
    return log


@pytest.mark.parametrize(
    ("name", "fuse"),
    [(name, True) for name in ("weight-only", "dynamic", "static", "nvfp4", "gathered", "saved")]
    + [("static", False)],
)
def test_the_tuner_lists_exactly_what_is_bound(checkpoints, name, fuse, tmp_path, monkeypatch):
    folder = checkpoints.get(name, tmp_path / "saved")
    if name == "saved":
        load_model(checkpoints["static"]).save_pretrained(folder)

    def problems(*arguments):
        lines = command("run", *arguments, "--dry-run").splitlines()
        return {line.partition("  tokens")[0] for line in lines if "  tokens" in line}

    bound = problems(misses_of(folder, tmp_path / "misses.log", monkeypatch, fuse=fuse))
    assert len(bound) > 2
    assert bound == problems(folder, "--engine", "transformers", *["--unfused"] * (not fuse))
