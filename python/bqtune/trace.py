"""Records a model's logits at every position of a text, and compares two such traces.

A trace is a file, so the two runs may be on different machines. The second follows the first one's
tokens: after a single disagreement, two texts generated freely would have nothing to compare.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
import transformers

from .canonical import ACTIVATIONS
from .models import load_model


@dataclass(frozen=True, eq=False)
class Trace:
    """logits[i] is the model's answer to tokens[: i + 1]. The prompt ran as one call."""

    tokens: torch.Tensor
    logits: torch.Tensor
    prompt_length: int

    def save(self, path: Path) -> None:
        tensors = {name: torch.as_tensor(value) for name, value in vars(self).items()}
        with path.open("xb") as file:
            file.write(safetensors.torch.save(tensors))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            tensors = safetensors.torch.load(path.read_bytes())
            return cls(tensors["tokens"], tensors["logits"], int(tensors["prompt_length"]))
        except (KeyError, safetensors.SafetensorError) as error:
            raise ValueError(f"{path} is not a logit trace: {error}") from error


@dataclass(frozen=True)
class Comparison:
    positions: int
    decided: int  # positions where the reference's top two logits differ by more than the margin
    disagreements: list[int]  # decided positions with another top token, and any that is not finite
    same_top: int
    largest_difference: float


@torch.inference_mode()
def record(model: Any, known: list[int], prompt_length: int, length: int) -> Trace:
    """Runs the prompt, then a token at a time: the known ones, and after them the likeliest."""
    tokens, logits, cache = list(known), list[torch.Tensor](), dict[str, Any]()
    for end in range(prompt_length, length + 1):
        if end > len(tokens):
            tokens.append(int(logits[-1].argmax()))
        ids = torch.tensor([tokens[len(logits) : end]], device=model.device)
        output = model(input_ids=ids, use_cache=True, **cache)
        cache = {key: each for key, each in output.items() if isinstance(each, transformers.Cache)}
        if not cache:
            raise ValueError(f"{type(model).__name__} returns no cache; expected a causal model")
        logits += output.logits[0].float().cpu()
    return Trace(torch.tensor(tokens), torch.stack(logits), prompt_length)


def compare(reference: Trace, other: Trace, margin: float = 0.5) -> Comparison:
    if not reference.tokens.equal(other.tokens) or reference.logits.shape != other.logits.shape:
        raise ValueError("the traces differ in tokens or vocabulary; record one with --follow")
    best, second = reference.logits.topk(2).values.unbind(1)
    decided = best - second > margin
    same = reference.logits.argmax(1) == other.logits.argmax(1)
    difference = (reference.logits - other.logits).abs().amax(1)
    wrong = (decided & ~same) | ~difference.isfinite()
    return Comparison(
        positions=len(same),
        decided=int(decided.sum()),
        disagreements=wrong.nonzero().flatten().tolist(),
        same_top=int(same.sum()),
        largest_difference=float(difference.max()),
    )


def _record_command(options: argparse.Namespace) -> int:
    if options.out.exists() or not options.out.parent.is_dir():
        raise ValueError(f"{options.out} must be a new file in a folder that exists")
    if not options.model.is_dir():
        raise ValueError(f"{options.model} is not a model's folder")
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    if options.follow:
        leader = Trace.load(options.follow)
        known, prompt_length = leader.tokens.tolist(), leader.prompt_length
        length = len(known)
    else:
        known = tokenizer.encode(options.prompt)
        prompt_length, length = len(known), len(known) + options.tokens
    if not 0 < prompt_length <= length:
        raise ValueError("the prompt is empty, or --tokens is negative")
    dtype = ACTIVATIONS[options.dtype]
    model = load_model(options.model, device=options.device, dtype=dtype, decoded=options.decoded)
    if max(known) >= model.config.get_text_config().vocab_size:
        raise ValueError(f"token {max(known)} is not in the vocabulary of {options.model}")
    trace = record(model, known, prompt_length, length)
    trace.save(options.out)
    print(tokenizer.decode(trace.tokens))
    return 0


def _compare_command(options: argparse.Namespace) -> int:
    result = compare(Trace.load(options.reference), Trace.load(options.other), options.margin)
    print(f"same top token: {result.same_top} of {result.positions} positions")
    print(f"largest difference in a logit: {result.largest_difference:.3g}")
    print(f"positions with a margin over {options.margin}: {result.decided}")
    print(f"positions that disagree: {result.disagreements or 'none'}")
    if not result.decided:
        raise ValueError("no position has that margin, so the traces show nothing")
    return 1 if result.disagreements else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bqtune.trace", description=__doc__)
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("record", help="generate text, and write its trace")
    command.set_defaults(run=_record_command)
    command.add_argument("model", type=Path, help="the model's folder")
    command.add_argument("-o", "--out", type=Path, required=True, help="a new file")
    command.add_argument("--device", default="cpu")
    command.add_argument("--dtype", choices=ACTIVATIONS, default="bf16")
    command.add_argument("--decoded", action="store_true", help="use plain PyTorch")
    command.add_argument("--tokens", type=int, default=128, help="to generate after --prompt")
    text = command.add_mutually_exclusive_group(required=True)
    text.add_argument("--prompt")
    text.add_argument("--follow", type=Path, metavar="TRACE", help="take this trace's tokens")

    command = commands.add_parser("compare", help="exit with 1 if a top token disagrees")
    command.set_defaults(run=_compare_command)
    command.add_argument("reference", type=Path)
    command.add_argument("other", type=Path)
    command.add_argument("--margin", type=float, default=0.5, help="closer calls are not judged")
    return parser


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (OSError, RuntimeError, ValueError) as error:
        print(f"bqtune.trace: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
