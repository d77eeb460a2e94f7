"""Engines give Transformers' answers on the decoded weights, and bind what the tuner lists."""

from importlib.util import find_spec

import checkpoints
import pytest
import torch
from engines import (
    BOUND,
    answers,
    bound_problems,
    decoded_model,
    engine,
    error,
    is_unfused,
    listed_problems,
    our_layers,
)

import bqtune
from bqtune.weight import Weight
from bqtune_vllm.choice import ARCHITECTURES
from bqtune_vllm.deferring import DeferringLinear, FinishingLinear


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


KINDS = ["fp8_block", "compressed_mixed", "modelopt_mixed"]
OTHER_MODELS = [name for name, row in checkpoints.MODELS.items() if name == row[0] != "gpt_oss"]
CASES = [
    *((model, quantization) for model in ("dense", "moe", "mla") for quantization in KINDS),
    ("ragged", "fp8_block"),
    ("ragged_moe", "fp8_block"),
    ("moe", "fp8_static"),
    ("moe", "fp8_mx"),
    slow("moe", "compressed_w4a8"),
    ("gpt_oss", "gpt_oss"),
    slow("mla", "compressed_int4"),
    ("llama", "gptq_reordered"),
    *(slow("moe", each) for each in ("awq", "gptq", "compressed_uint8")),
    *(slow("phi3", each) for each in ("awq", "compressed_reordered")),
    *(slow("moe", each) for each in ("compressed_nvfp4", "modelopt_fp8", "modelopt_nvfp4")),
    *(slow(model, each) for model in OTHER_MODELS for each in ("fp8_block", "modelopt_fp8")),
]


@pytest.mark.parametrize(("model", "quantization"), CASES)
def test_matches_transformers_and_the_tuner(checkpoint, log, model, quantization):
    folder = checkpoint(model, quantization)
    with engine(folder) as llm:
        assert error(decoded_model(folder), answers(llm)) <= BOUND
        assert is_unfused(model) or bound_problems(llm) == listed_problems(folder)
        (line,) = log
        assert f"runs {len(our_layers(llm))} layers" in line


@pytest.mark.parametrize(("model", "function"), [("llama", "silu"), slow("gemma2", "gelu_tanh")])
def test_the_function_is_an_epilogue(checkpoint, model, function):
    """This Llama has biases, which come before it."""
    folder = checkpoint(model, "fp8_block")
    with engine(folder) as llm:
        assert error(decoded_model(folder), answers(llm)) <= BOUND
        methods = [layer.quant_method for layer in our_layers(llm)]
        functions = {
            (x.prefix.endswith("gate_up_proj"), x.module.problem.function) for x in methods
        }
        assert functions == {(True, function), (False, "none")}


@pytest.mark.parametrize(
    ("model", "quantization", "options", "folds"),
    [
        ("llama", "fp8_twice", {}, True),
        slow("llama", "fp8_twice", {"enforce_eager": False}, True),
        slow("dense", "fp8_twice", {"enforce_eager": False}, True),
        slow("ragged", "fp8_twice", {}, True),
        slow("mistral", "awq", {}, True),
        slow("llama", "fp8_static", {}, False),
        slow("llama", "fp8_block", {"dtype": "float16"}, False),
    ],
)
def test_norms_are_folded(checkpoint, monkeypatch, model, quantization, options, folds):
    monkeypatch.setenv("VLLM_CPU_CI_ENV", "1")
    folder, declared = checkpoint(model, quantization), []
    monkeypatch.setattr(Weight, "declare_unchanging", lambda _, value: declared.append(value))
    with engine(folder, **options) as llm:
        assert error(decoded_model(folder), answers(llm)) <= BOUND
        assert sum(declared) >= len(our_layers(llm))  # or none would start early on a GPU
        assert {isinstance(x, DeferringLinear | FinishingLinear) for x in our_layers(llm)} == {
            folds
        }


def test_a_hook_cannot_take_what_is_folded_for_a_tensor(checkpoint):
    outputs = []

    def watch(model):
        for name, module in model.named_modules():
            if name.endswith(("layers.0", "o_proj", "post_attention_layernorm")):
                module.register_forward_hook(lambda _, __, y: outputs.append(y))

    with engine(checkpoint("llama", "fp8_twice")) as llm:
        llm.apply_model(watch)
        answers(llm)
    assert outputs
    for y in outputs:
        with pytest.raises(TypeError):
            (y[0] if isinstance(y, tuple) else y) + torch.zeros(())


@pytest.fixture
def invariance(monkeypatch):
    """vLLM's attention for the CPU would refuse it, and its own kernels would outlive the test."""
    backend = "vllm.v1.attention.backend.AttentionBackend"
    monkeypatch.setattr(f"{backend}.supports_batch_invariance", staticmethod(lambda: True))
    folder = "determinism" if find_spec("vllm.model_executor.determinism") else "layers"
    start = f"vllm.model_executor.{folder}.batch_invariant.init_batch_invariance"
    monkeypatch.setattr(start, lambda: None)
    yield
    bqtune.set_batch_invariant(False)


@pytest.mark.usefixtures("invariance")
@pytest.mark.parametrize(
    ("model", "quantization", "switch", "word"),
    [
        ("moe", "fp8_block", "vLLM's", "moe"),
        ("llama", "fp8_twice", "ours", "finishes_norm"),
        slow("mla", "fp8_block", "vLLM's", "moe"),
    ],
)
def test_follows_a_switch_for_batch_invariance(
    checkpoint, monkeypatch, log, tmp_path, model, quantization, switch, word
):
    misses = tmp_path / "misses.jsonl"
    monkeypatch.setenv("BQ_MISS_LOG", str(misses))
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "0" if switch == "ours" else "1")
    bqtune.set_batch_invariant(switch == "ours")
    folder = checkpoint(model, quantization)
    with engine(folder) as llm:
        assert error(decoded_model(folder), answers(llm)) <= BOUND
    lines = misses.read_text().splitlines()
    assert any(f'"{word}"' in line for line in lines)
    assert all('"batch_invariant":true' in line for line in lines)
    assert "--engine vllm --batch-invariant" in log[-1]


def test_every_served_architecture_has_a_case():
    import transformers

    names = transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    assert {names[model_type] for model_type, _ in checkpoints.MODELS.values()} == {*ARCHITECTURES}


# Rounding to E4M3 moves a value by up to 6%, and to E2M1 by up to 25%. A wrong scale does far more.
@pytest.mark.parametrize(
    ("model", "quantization", "variable", "bound"),
    [
        ("mla", "fp8_static", "VLLM_STRICT_QUANT_SCHEME=1", 0.06),
        ("moe", "compressed_nvfp4", "BQ_VLLM_QUANTIZE_ACTIVATIONS=true", 0.25),
        slow("moe", "modelopt_nvfp4", "BQ_VLLM_QUANTIZE_ACTIVATIONS=true", 0.25),
        slow("moe", "fp8_block", "BQ_VLLM_QUANTIZE_ACTIVATIONS=true", 0.06),
    ],
)
def test_quantizes_activations(checkpoint, monkeypatch, model, quantization, variable, bound):
    import vllm.envs

    name, value = variable.split("=")
    if name.startswith("VLLM") and not hasattr(vllm.envs, name):
        name, value = "BQ_VLLM_QUANTIZE_ACTIVATIONS", "true"
    monkeypatch.setenv(name, value)
    folder = checkpoint(model, quantization)
    (encoding,) = checkpoints.QUANTIZATIONS[quantization][1]
    with engine(folder) as llm:
        assert BOUND / 2 < error(decoded_model(folder), answers(llm)) <= bound
        for layer in our_layers(llm):
            assert layer.quant_method.module.explain(1).quantized
            if encoding.activations == "static":
                assert torch.isclose(layer.packed_input_scale, checkpoints.input_scale(encoding))


def test_latent_attention_reads_exact_weights(checkpoint, monkeypatch):
    """It multiplies by an identity matrix, whose ones a static scale would round."""
    from vllm.model_executor.layers.quantization.utils import quant_utils

    monkeypatch.setenv("BQ_VLLM_QUANTIZE_ACTIVATIONS", "true")
    folder = checkpoint("mla", "fp8_static")
    expected = decoded_model(folder).model.layers[0].self_attn.kv_b_proj.weight
    with engine(folder) as llm:
        (layer,) = (each for each in our_layers(llm) if "kv_b_proj" in each.quant_method.prefix)
        got = quant_utils.get_and_maybe_dequant_weights(layer, torch.bfloat16)
    assert torch.equal(got, expected.bfloat16())


def test_float16(checkpoint):
    folder = checkpoint("llama", "fp8_block")
    with engine(folder, dtype="float16") as llm:
        assert error(decoded_model(folder), answers(llm)) <= BOUND / 4


@pytest.mark.parametrize("backend", ["eager", slow("inductor")])
def test_compiled(checkpoint, monkeypatch, backend):
    monkeypatch.setenv("VLLM_CPU_CI_ENV", str(int(backend == "eager")))
    folder = checkpoint("moe", "fp8_static")
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    with engine(folder, enforce_eager=False) as llm:
        assert error(decoded_model(folder), answers(llm)) <= BOUND
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs
