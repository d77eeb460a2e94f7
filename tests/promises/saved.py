"""What a release's Python package saves: a model, an exported program and pickled layers."""

import tempfile
from pathlib import Path

import torch
import transformers
from release import bqtune as command
from safetensors.torch import save_file

import bqtune
from bqtune.models import load_model

WORDS, HIDDEN = 24, 32


def weights(format, n=HIDDEN):
    return bqtune.quantize(torch.randn(n, HIDDEN) / 4, format)


class Layers(torch.nn.ModuleList):
    """One of each operator."""

    def forward(self, words, ids, routing_weights):
        embedding, linear, gather, experts = self
        x = linear(embedding(words))
        return experts(x, ids, routing_weights) + gather(x, ids).sum(1)


def make_layers():
    stacks = {name: [weights("mxfp4") for _ in range(2)] for name in ("up_proj", "down_proj")}
    options = {"dtype": torch.float32}
    return [
        bqtune.Embedding(weights("fp8_channel", WORDS), **options),
        bqtune.Linear(weights("nvfp4"), bias=torch.randn(HIDDEN), **options),
        bqtune.Gather([weights("mxfp8") for _ in range(2)], **options),
        bqtune.Experts(stacks, function="silu", **options),
    ]


def make_model(folder):
    sizes = {"hidden_size": HIDDEN, "intermediate_size": 32, "moe_intermediate_size": 32}
    counts = {"num_hidden_layers": 1, "num_experts": 2, "num_experts_per_tok": 2}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32}
    config = transformers.AutoConfig.for_model(
        "qwen3_moe", vocab_size=WORDS, initializer_range=0.25, **sizes | counts | heads
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "floats")
    command("convert", folder / "floats", "--to", "mxfp8", "-o", folder / "quantized")
    return load_model(folder / "quantized", dtype=torch.float32)


@torch.no_grad()
def save():
    """Writes them, with their inputs and answers, in the current folder."""
    torch.manual_seed(0)
    given = {"words": torch.randint(WORDS, (5,)), "ids": torch.rand(5, 2).argsort()}
    given["routing_weights"] = torch.rand(5, 2)
    layers = Layers(make_layers())
    torch.save(list(layers), "layers.pickle")
    program = torch.export.export(layers, tuple(given.values()))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names this machine's folders
    torch.export.save(program, "program.pt2")
    with tempfile.TemporaryDirectory() as folder:
        model = make_model(Path(folder))
    model.save_pretrained("saved_model")
    answers = {"y": layers(**given), "logits": model(given["words"][None]).logits}
    save_file(given | answers, "answers.safetensors")
