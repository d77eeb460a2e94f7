"""Times a decoding step of a Llama-3.1-8B-shaped model with random weights, against BF16.

On a GPU each figure is the median replay of one CUDA graph. The linear layers are timed as a graph
of their own, head included. Every layer has the same values in its own memory, so no weight is
cached from the layer before. QKV and gate-up are fused in every format, as servers fuse them. In
the quantized formats the matmuls also do the gate, the residual and the norms, so that a layer is
attention and four kernels.
"""

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar

import torch
from torch.nn import functional

from . import FORMATS, Error, Linear, Normed, add_table, quantize, set_binding

DTYPE = torch.bfloat16
EPSILON = 1e-5
Step = Callable[[], object]
Result = tuple[str, dict[str, float], torch.Tensor]  # a format, its times and its logits
_EXIT_STATUSES = {"input": 2, "io": 2, "no_device": 3}


@dataclass(frozen=True)
class Shape:
    layers: int = 32
    hidden: int = 4096
    intermediate: int = 14336
    heads: int = 32
    kv_heads: int = 8
    vocabulary: int = 128256
    context: int = 1024  # positions in the KV cache, all of which are attended to
    batch: int = 1

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    def matrices(self) -> dict[str, tuple[int, int]]:
        return {
            "qkv": (self.hidden + 2 * self.kv_heads * self.head_size, self.hidden),
            "output": (self.hidden, self.hidden),
            "gate_up": (2 * self.intermediate, self.hidden),
            "down": (self.hidden, self.intermediate),
        }


def _random_linears(
    n: int, k: int, count: int, format: str, device: str, **epilogue: Any
) -> list[Any]:
    values = (torch.randn(n, k, device=device) * k**-0.5).to(DTYPE)
    if format != "bf16":
        tensor = quantize(values, format).to(device)
        layers = [Linear(tensor, device=device, **epilogue) for _ in range(count)]
        for layer in layers:
            layer.declare_unchanging()
        return layers
    linears: list[torch.nn.Module] = []
    for _ in range(count):
        linear = torch.nn.Linear(k, n, bias=False, device="meta")
        linear.weight = torch.nn.Parameter(values.clone(), requires_grad=False)
        linears.append(linear)
    return linears


class Decoder:
    """Decodes the last position of the context. The same seed gives every format the same model."""

    epilogues: ClassVar[dict[str, dict[str, str]]] = {}  # that the layers are made with
    fields: ClassVar[dict[str, dict[str, bool]]] = {}  # and that their calls add

    def __init__(self, shape: Shape, format: str, head_format: str, device: str) -> None:
        torch.manual_seed(0)
        random = partial(torch.randn, dtype=DTYPE, device=device)
        self.shape = shape
        self.linears = {
            name: _random_linears(
                n, k, shape.layers, format, device, **self.epilogues.get(name, {})
            )
            for name, (n, k) in shape.matrices().items()
        }
        (self.head,) = _random_linears(shape.vocabulary, shape.hidden, 1, head_format, device)
        self.embeddings = random(shape.vocabulary, shape.hidden)
        self.gain = torch.ones(shape.hidden, dtype=DTYPE, device=device)
        self.cache = random(
            shape.layers, 2, shape.batch, shape.kv_heads, shape.context, shape.head_size
        )
        self.tokens = torch.randint(shape.vocabulary, (shape.batch,), device=device)
        self.inputs = {k: random(shape.batch, k) for _, k in shape.matrices().values()}
        exponents = torch.arange(0, shape.head_size, 2, device=device) / shape.head_size
        angles = (shape.context - 1) * 500_000**-exponents
        self.cosines = angles.cos().repeat(2).to(DTYPE)
        self.sines = torch.cat([-angles.sin(), angles.sin()]).to(DTYPE)

    def _norm(self, x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, self.gain.shape, self.gain, EPSILON)

    def _attend(self, qkv: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        shape = self.shape
        heads = qkv.view(shape.batch, -1, 1, shape.head_size)
        turned, value = heads[:, : -shape.kv_heads], heads[:, -shape.kv_heads :]
        turned = (turned * self.cosines).addcmul_(turned.roll(shape.head_size // 2, -1), self.sines)
        query, key = turned[:, : shape.heads], turned[:, shape.heads :]
        keys, values = cache
        keys[:, :, -1:], values[:, :, -1:] = key, value
        mixed = functional.scaled_dot_product_attention(query, keys, values, enable_gqa=True)
        return mixed.reshape(shape.batch, shape.hidden)

    def step(self) -> torch.Tensor:
        """The next token's logits."""
        x = functional.embedding(self.tokens, self.embeddings)
        for cache, qkv, output, gate_up, down in zip(
            self.cache, *self.linears.values(), strict=True
        ):
            x = x + output(self._attend(qkv(self._norm(x)), cache))
            gate, up = gate_up(self._norm(x)).chunk(2, -1)
            x = x + down(functional.silu(gate) * up)
        logits: torch.Tensor = self.head(self._norm(x))
        return logits

    def plans(self) -> Iterator[str]:
        for name, (first, *_) in self.linears.items():
            if isinstance(first, Linear):
                choice = first.explain(self.shape.batch, **self.fields.get(name, {}))
                yield f"{name}: {choice.family} {choice.params}, from the {choice.source}"

    def run_layer_linears(self) -> None:
        for layer in zip(*self.linears.values(), strict=True):
            for linear in layer:
                linear(self.inputs[linear.in_features])

    def run_linears(self) -> None:
        self.run_layer_linears()
        self.head(self.inputs[self.shape.hidden])


class FusedDecoder(Decoder):
    """Only the first norm, which no matmul precedes, and the last, before the head, stand alone."""

    epilogues: ClassVar = {"gate_up": {"function": "silu", "gating": "stacked"}}
    fields: ClassVar = {
        "qkv": {"finishes_norm": True},
        "output": {"residual": True, "starts_norm": True},
        "gate_up": {"finishes_norm": True},
        "down": {"residual": True, "starts_norm": True},
    }

    def __init__(self, shape: Shape, format: str, head_format: str, device: str) -> None:
        super().__init__(shape, format, head_format, device)
        x = self.inputs[shape.hidden]
        self.state = self.linears["output"][0].add_norm(x, x, self.gain, EPSILON)

    def _run_layers(
        self, x: torch.Tensor, normed: Normed, attend: Callable[..., torch.Tensor]
    ) -> torch.Tensor:
        for cache, qkv, output, gate_up, down in zip(
            self.cache, *self.linears.values(), strict=True
        ):
            x, normed = output.add_norm(attend(qkv(normed), cache), x, self.gain, EPSILON)
            x, normed = down.add_norm(gate_up(normed), x, self.gain, EPSILON)
        return x

    def step(self) -> torch.Tensor:
        x = functional.embedding(self.tokens, self.embeddings)
        x = self._run_layers(x, Normed(self._norm(x)), self._attend)
        logits: torch.Tensor = self.head(self._norm(x))
        return logits

    def run_layer_linears(self) -> None:
        x, normed = self.state
        self._run_layers(x, normed, lambda *_: self.inputs[self.shape.hidden])


def _graph_ms(step: Step, repeats: int) -> list[float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return [events[i].elapsed_time(events[i + 1]) for i in range(repeats)]


def _eager_ms(step: Step, repeats: int) -> list[float]:
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        step()
        samples.append(1e3 * (time.perf_counter() - start))
    return samples


_TIMERS = {"cuda": _graph_ms, "cpu": _eager_ms}


@torch.no_grad()
def _measure(decoder: Decoder, device: str, repeats: int) -> tuple[dict[str, float], torch.Tensor]:
    logits = decoder.step().float().cpu()  # which also binds every layer, before any capture
    steps = {
        "layers": decoder.run_layer_linears,
        "linear": decoder.run_linears,
        "step": decoder.step,
    }
    timer = _TIMERS[device]
    return {name: statistics.median(timer(step, repeats)) for name, step in steps.items()}, logits


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parse(arguments: list[str] | None) -> tuple[argparse.Namespace, Shape]:
    parser = argparse.ArgumentParser(prog="python -m bqtune.benchmark", description=__doc__)
    parser.add_argument("--device", choices=_TIMERS, default="cuda")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["fp8_block", "nvfp4"])
    parser.add_argument("--table", help="a JSON table; without one, the cost model picks plans")
    parser.add_argument("--quantize-head", action="store_true", help="it is otherwise BF16")
    parser.add_argument("--dependent-launch", action="store_true")
    parser.add_argument("--unfused", action="store_true", help="PyTorch does all but the matmuls")
    parser.add_argument("--repeats", type=_positive, default=100)
    for field in fields(Shape):
        parser.add_argument(
            f"--{field.name.replace('_', '-')}", type=_positive, default=field.default
        )
    options = parser.parse_args(arguments)
    shape = Shape(**{field.name: getattr(options, field.name) for field in fields(Shape)})
    if shape.hidden % (2 * shape.heads) or shape.heads % shape.kv_heads:
        parser.error("--hidden must be a multiple of twice --heads, and --heads of --kv-heads")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.exit(3, "PyTorch finds no CUDA device; --device cpu runs without graphs\n")
    return options, shape


def _run(options: argparse.Namespace, shape: Shape) -> Iterator[Result]:
    device = options.device
    set_binding(device, max_tokens=shape.batch, dependent_launch=options.dependent_launch)
    if options.table:
        add_table(options.table, device)
    for format in "bf16", *options.formats:
        head_format = format if options.quantize_head else "bf16"
        kind = Decoder if format == "bf16" or options.unfused else FusedDecoder
        decoder = kind(shape, format, head_format, device)
        print(f"timing {format}", *decoder.plans(), sep="\n  ", file=sys.stderr)
        yield format, *_measure(decoder, device, options.repeats)
        del decoder


def _report(results: Iterator[Result]) -> None:
    """The first result is BF16's. Each row is printed as soon as it is measured."""
    base = _, base_times, base_logits = next(results)
    columns = [f"{name}_{unit}" for name in base_times for unit in ("ms", "speedup")]
    print("format", *columns, "logit_error", sep=",")
    for format, times, logits in itertools.chain([base], results):
        figures = [each for name, ms in times.items() for each in (ms, base_times[name] / ms)]
        error = float((logits - base_logits).norm() / base_logits.norm())
        print(format, *(f"{figure:.3f}" for figure in (*figures, error)), sep=",", flush=True)


def main(arguments: list[str] | None = None) -> int:
    try:
        _report(_run(*_parse(arguments)))
    except Error as error:
        print(f"bqtune.benchmark: {error}", file=sys.stderr)
        return _EXIT_STATUSES.get(error.status, 1)
    return 0


if __name__ == "__main__":
    sys.exit(main())
