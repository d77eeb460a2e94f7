"""What the plug-in leaves to vLLM, and what it says of that."""

import json
import os
import subprocess
import sys

import pytest
import torch
import vllm
from engines import OPTIONS, engine, our_layers
from vllm import EngineArgs
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers import fused_moe, linear
from vllm.model_executor.layers.quantization.auto_gptq import AutoGPTQConfig
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
from vllm.model_executor.layers.quantization.fp8 import Fp8Config


def edited(folder, into, settings=None, **keys):
    config = json.loads((folder / "config.json").read_text()) | keys
    config["quantization_config"] |= settings or {}
    (into / "config.json").write_text(json.dumps(config))
    return into


def configured(folder, **options):
    return EngineArgs(model=str(folder), **OPTIONS | options).create_engine_config()


def test_installing_changes_nothing(checkpoint, log):
    config = configured(checkpoint("dense", "fp8_block"), quantization=None)
    assert (config.model_config.quantization, type(config.quant_config)) == ("fp8", Fp8Config)
    assert not log


def test_registering_loads_no_library_and_survives_any_release():
    """In a process whose vLLM is an empty module."""
    code = """if True:
        import importlib.metadata, sys, types
        sys.modules["vllm"] = types.ModuleType("vllm")
        (entry,) = importlib.metadata.entry_points(group="vllm.general_plugins", name="bqtune")
        entry.load()()
        assert not {"bqtune", "torch"} & set(sys.modules)
    """
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "does not work with this release of vLLM" in result.stderr


@pytest.mark.slow
def test_vllm_starts_without_libbq(checkpoint):
    code = "import sys, vllm; vllm.EngineArgs(sys.argv[1]).create_engine_config(); "
    code += "assert 'bqtune_vllm.choice' in sys.modules and 'bqtune' not in sys.modules"
    command = [sys.executable, "-c", code, checkpoint("dense", "fp8_block")]
    subprocess.run(command, env=os.environ | {"BQ_LIBRARY_DIR": "/nowhere"}, check=True)


MARLIN = {"checkpoint_format": "marlin"}
CSF = {"weight_scale_encoding": "csf"}


@pytest.mark.parametrize(
    ("quantization", "changes", "stock", "reason"),
    [
        (
            "fp8_block",
            {"settings": {"quant_method": "torchao"}},
            "torchao",
            "not read that dialect",
        ),
        ("gptq", {"settings": MARLIN}, "auto_gptq", "its checkpoint_format, marlin"),
        ("modelopt_nvfp4", {"settings": CSF}, "modelopt_fp4", "its weight_scale_encoding"),
        (
            "modelopt_mixed",
            {"settings": {"quantized_layers": None}},
            "modelopt_mixed",
            "does not list its quantized_layers",
        ),
        (
            "fp8_block",
            {"architectures": ["GraniteForCausalLM"]},
            "fp8",
            "GraniteForCausalLM is untested",
        ),
    ],
)
def test_leaves_a_model(checkpoint, tmp_path, log, quantization, changes, stock, reason):
    folder = edited(checkpoint("dense", quantization), tmp_path, **changes)
    assert EngineArgs(model=str(folder), **OPTIONS).create_model_config().quantization == stock
    (line,) = log
    assert line.startswith(f"bqtune leaves this model to vLLM's {stock} method: ")
    assert reason in line


def test_tries_an_architecture_that_is_named(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("BQ_VLLM_ARCHITECTURES", "Other,GraniteForCausalLM")
    folder = edited(
        checkpoint("dense", "fp8_block"), tmp_path, architectures=["GraniteForCausalLM"]
    )
    assert configured(folder).model_config.quantization == "bqtune"


def test_refuses_a_model_that_is_not_quantized(checkpoint):
    with pytest.raises(ValueError, match="needs a quantized model; `bqtune convert`"):
        configured(checkpoint("dense", "fp8_block") / "decoded")


def test_refuses_an_unknown_setting(checkpoint, monkeypatch):
    monkeypatch.setenv("BQ_VLLM_QUANTIZE_ACTIVATIONS", "yes")
    message = 'is "yes"; expected auto, true or false'
    with pytest.raises(ValueError, match=message), engine(checkpoint("dense", "fp8_block")):
        pass


@pytest.mark.parametrize(("release", "lines"), [("0.36.1", 0), ("0.37.0", 1), ("0.3.6", 1)])
def test_names_an_untested_release(checkpoint, monkeypatch, log, release, lines):
    monkeypatch.setattr(vllm, "__version__", release)
    assert configured(checkpoint("dense", "fp8_block")).model_config.quantization == "bqtune"
    assert log == [f"bqtune is tested with vLLM 0.26 and 0.36, and this is {release}"] * lines


class BuiltError(Exception):
    """Ends an engine once its layers have their methods."""


@pytest.fixture
def left(monkeypatch):
    """The layers that reach vLLM's own classes. Their kernels need a GPU, so these stand in."""
    prefixes = []

    def get_quant_method(self, layer, prefix):
        if isinstance(layer, fused_moe.RoutedExperts):
            prefixes.append(prefix)
            raise BuiltError
        if isinstance(layer, linear.LinearBase):
            prefixes.append(prefix)
            return linear.UnquantizedLinearMethod()
        return None

    for stock in Fp8Config, compressed_tensors.CompressedTensorsConfig:
        monkeypatch.setattr(stock, "get_quant_method", get_quant_method)
    return prefixes


def test_leaves_layers_of_another_scheme(checkpoint, tmp_path, log, left):
    integers = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 16}
    floats = {"type": "float", "num_bits": 8, "strategy": "channel"}
    groups = {
        "a": {"targets": ["re:.*o_proj"], "weights": integers, "format": "pack-quantized"},
        "b": {"targets": ["re:.*mlp.*"], "weights": floats, "format": "float-quantized"},
    }
    folder = edited(checkpoint("dense", "compressed_mixed"), tmp_path, {"config_groups": groups})
    with engine(folder, load_format="dummy") as llm:
        assert len(our_layers(llm)) == 12
    assert len([prefix for prefix in left if "o_proj" in prefix]) == 6
    assert log[:-1] == [
        "bqtune leaves model.layers.*.self_attn.o_proj to vLLM's own method: "
        "libbq has no int4 in groups of 16"
    ]


@pytest.mark.parametrize(
    ("options", "layers", "reason"),
    [
        ({"enable_lora": True}, "model.layers.*.mlp.experts", "LoRA on experts needs"),
        ({"cpu_offload_gb": 1}, "every layer", "libbq's weights cannot be offloaded"),
        ({"load_format": "sharded_state"}, "every layer", "--load-format sharded_state holds"),
    ],
)
def test_leaves_layers_in_a_mode(checkpoint, log, left, options, layers, reason):
    with pytest.raises(BuiltError), engine(checkpoint("moe", "fp8_block"), **options):
        pass
    (line,) = log
    assert line.startswith(f"bqtune leaves {layers} to vLLM's own method: {reason}")
    assert ("model.layers.0.self_attn.o_proj" in left) == (layers == "every layer")


def test_leaves_experts_in_activation_order_as_they_are_declared(checkpoint, log, monkeypatch):
    """vLLM's class must see the order, which it then serves or refuses."""

    def get_quant_method(self, layer, prefix):
        if isinstance(layer, fused_moe.RoutedExperts):
            raise ValueError(f"desc_act={self.desc_act}")
        return linear.UnquantizedLinearMethod() if isinstance(layer, linear.LinearBase) else None

    monkeypatch.setattr(AutoGPTQConfig, "get_quant_method", get_quant_method)
    with (
        pytest.raises(ValueError, match="desc_act=True"),
        engine(checkpoint("moe", "gptq_reordered")),
    ):
        pass
    assert log[0].endswith("own method: each of them has its own activation order")


def test_leaves_a_layer_whose_blocks_are_cut(checkpoint, monkeypatch, log, left):
    with engine(checkpoint("dense", "fp8_block")) as llm:
        config = llm.llm_engine.vllm_config
        monkeypatch.setattr(linear, "get_tensor_model_parallel_world_size", lambda: 2)
        options = {"quant_config": config.quant_config, "params_dtype": torch.bfloat16}
        with set_current_vllm_config(config):
            linear.ColumnParallelLinear(256, 384, prefix="rows", **options)
            linear.RowParallelLinear(384, 256, prefix="columns", **options)
            linear.RowParallelLinear(256, 192, prefix="whole", **options)
    assert left == ["rows", "columns"]
    assert log[-1].endswith("tensor parallelism cuts its blocks of 128 by 128")
