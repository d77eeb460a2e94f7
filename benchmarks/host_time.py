"""The host time of a call of bqtune.Linear, beside torch.nn.Linear's.

Each round times a short burst of every layer in turn, on an idle device. So no call waits for room
in the GPU's queue, and a drift of the clock favours none. On the CPU the times include the product.
"""

import argparse
import statistics
import time

import torch

import bqtune

BURST = 100
LAYERS = [("fp8_block", False), ("fp8_block", "auto"), ("fp8_block", True), ("nvfp4", False)]


def burst_us(layer: torch.nn.Module, x: torch.Tensor) -> float:
    if x.is_cuda:
        torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(BURST):
        layer(x)
    return (time.perf_counter() - began) * 1e6 / BURST


def make_layers(size: int, device: str) -> dict[str, torch.nn.Module]:
    plain = torch.nn.Linear(size, size, bias=False, dtype=torch.bfloat16)
    tensors = {format: bqtune.quantize(plain.weight, format) for format, _ in LAYERS}
    return {"torch,False": plain.to(device)} | {
        f"{format},{form}": bqtune.Linear(tensors[format], device=device, quantize_activations=form)
        for format, form in LAYERS
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", type=int, default=4096, help="n and k")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 32, 1024])
    parser.add_argument("--rounds", type=int, default=31)
    options = parser.parse_args()
    layers = make_layers(options.size, options.device)
    print("tokens,layer,quantize_activations,host_us,over_torch")
    for tokens in options.tokens:
        x = torch.randn(tokens, options.size, device=options.device).bfloat16()
        rounds = [[burst_us(each, x) for each in layers.values()] for _ in range(options.rounds)]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        for name, median in zip(layers, medians, strict=True):
            print(f"{tokens},{name},{median:.2f},{median / medians[0]:.2f}", flush=True)


if __name__ == "__main__":
    main()
