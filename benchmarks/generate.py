"""Times Transformers' eager `generate` on a Llama-3.1-8B-shaped model, ours against BF16.

One layer's random weights are quantized, written to a checkpoint for every layer, and loaded by
load_model. The BF16 model has the same weights, decoded. The models take turns, and each figure is
a median. Decoding is what a whole `generate` takes, less one that stops at its first token.
The checkpoint is temporary, and takes up to 10 GB.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

import bqtune
from bqtune.models import load_model

State = dict[str, torch.Tensor]

SIZES = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


def random_matrix(n: int, k: int, device: str) -> torch.Tensor:
    return torch.randn(n, k, device=device, dtype=torch.bfloat16) * k**-0.5


def random_layer(config: Any, format: str, device: str) -> tuple[State, State]:
    """As a checkpoint has it, and decoded. One largest weight gives parts one tensor scale."""
    hidden, width = config.hidden_size, config.intermediate_size
    shared = config.num_key_value_heads * config.head_dim
    groups = [
        (
            hidden,
            {"self_attn.q_proj": hidden, "self_attn.k_proj": shared, "self_attn.v_proj": shared},
        ),
        (hidden, {"self_attn.o_proj": hidden}),
        (hidden, {"mlp.gate_proj": width, "mlp.up_proj": width}),
        (width, {"mlp.down_proj": hidden}),
    ]
    ones = partial(torch.ones, hidden, dtype=torch.bfloat16)
    stored = {f"{name}_layernorm.weight": ones() for name in ("input", "post_attention")}
    decoded = dict(stored)

    def add(name: str, n: int, k: int) -> None:
        values = random_matrix(n, k, device)
        values[0, 0] = 8 * k**-0.5
        tensor = bqtune.quantize(values, format)
        stored.update({f"{name}.weight": tensor.codes, f"{name}.weight_scale": tensor.scales})
        if format == "nvfp4":
            stored[f"{name}.weight_scale_2"] = torch.tensor(tensor.tensor_scale)
        decoded[f"{name}.weight"] = tensor.dequantize().to(device).bfloat16()

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(add, name, n, k) for k, parts in groups for name, n in parts.items()]
    for job in jobs:
        job.result()
    return stored, decoded


def in_layer(index: int, layer: State) -> State:
    return {f"model.layers.{index}.{name}": tensor for name, tensor in layer.items()}


def write_checkpoint(folder: Path, config: Any, shards: list[State], settings: Any) -> None:
    def write(index: int) -> None:
        safetensors.torch.save_file(shards[index], folder / f"{index}.safetensors")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(len(shards))))
    (folder / "config.json").write_text(json.dumps(config.to_dict() | settings))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    result = function()
    return now() - start, result


def make_models(options: argparse.Namespace) -> dict[str, Any]:
    device, sizes = options.device, {key: getattr(options, key) for key in SIZES}
    config = transformers.LlamaConfig(architectures=["LlamaForCausalLM"], **sizes)
    stored, decoded = random_layer(config, options.format, device)
    table = partial(random_matrix, config.vocab_size, config.hidden_size, device)
    ends = {"model.embed_tokens.weight": table(), "lm_head.weight": table()}
    ends["model.norm.weight"] = decoded["input_layernorm.weight"]
    layers = range(config.num_hidden_layers)

    state = ends | {k: v for index in layers for k, v in in_layer(index, decoded).items()}
    state = {name: tensor.to(device, copy=True) for name, tensor in state.items()}
    models = {
        "bf16": transformers.LlamaForCausalLM.from_pretrained(
            None, config=config, state_dict=state, dtype=torch.bfloat16, device_map=device
        )
    }
    shards = [{name: tensor} for name, tensor in ends.items()]
    shards += [in_layer(index, stored) for index in layers]
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        settings = {"quantization_config": {"quant_algo": "MIXED_PRECISION"}}
        write_checkpoint(Path(folder), config, shards, settings)
        load = partial(load_model, folder, device=device)
        form = {"auto": "auto", "false": False}[options.quantize_activations]
        for name, fuse in {"bqtune": True, "unfused": False}.items():
            if fuse or options.unfused:
                seconds, models[name] = timed(partial(load, fuse=fuse, quantize_activations=form))
                print(f"{name}: load_model took {seconds:.1f} s", flush=True)
    return models


def generate(model: Any, prompt: torch.Tensor, tokens: int) -> float:
    limits = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
    mask = torch.ones_like(prompt)
    return timed(partial(model.generate, prompt, attention_mask=mask, do_sample=False, **limits))[0]


@torch.no_grad()
def measure(models: dict[str, Any], batch: int, options: argparse.Namespace) -> None:
    prompt = torch.randint(options.vocab_size, (batch, options.prompt), device=options.device)
    logits = {name: each(prompt, logits_to_keep=1).logits.float() for name, each in models.items()}
    for model in models.values():
        generate(model, prompt, options.tokens)
    rounds = [
        {
            name: [generate(each, prompt, n) for n in (1, options.tokens)]
            for name, each in models.items()
        }
        for _ in range(options.repeats)
    ]
    rates = {}
    for name in models:
        first = statistics.median(each[name][0] for each in rounds)
        every = [batch * (options.tokens - 1) / (each[name][1] - first) for each in rounds]
        rates[name] = statistics.median(every)
        error = (logits[name] - logits["bf16"]).norm() / logits["bf16"].norm()
        print(
            f"{name:8}{batch:6}{first * 1e3:16.1f}{rates[name]:14.1f}{min(every):8.1f}"
            f"{max(every):8.1f}{rates[name] / rates['bf16']:9.2f}{error:13.4f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--format", choices=bqtune.FORMATS, default="fp8_block")
    parser.add_argument("--quantize-activations", choices=["auto", "false"], default="auto")
    parser.add_argument("--unfused", action="store_true", help="time fuse=False too")
    parser.add_argument("--table", help="from bqtune run MODEL --engine transformers")
    parser.add_argument("--folder", help="where to put the checkpoint meanwhile: up to 10 GB")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    for name, default in ({"prompt": 128, "tokens": 32, "repeats": 3} | SIZES).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would compile a kernel for each new length
    torch.manual_seed(0)
    if options.table:
        bqtune.add_table(options.table, options.device)
    seconds, models = timed(partial(make_models, options))
    print(f"the models were ready in {seconds:.1f} s")
    print("model    batch  first_token_ms  tokens_per_s   least    most  speedup  logit_error")
    for batch in options.batches:
        measure(models, batch, options)


if __name__ == "__main__":
    main()
