import gc
import json
import os
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from layers import BOUNDS, FORMATS, K, N, assert_product, random_tensor

import bqtune
from bqtune import operators, payload


@pytest.mark.parametrize("format", FORMATS)
def test_products_are_within_libbqs_bounds(format):
    tensor = random_tensor(format)
    linear = bqtune.Linear(tensor, torch.randn(N))
    for dtype in BOUNDS:
        linear.to(dtype)
        for shape in (K,), (5, K), (3, 100, K):
            x = torch.randn(shape, dtype=dtype)
            assert_product(linear(x), x, tensor, linear.bias)


def test_a_misaligned_x_gets_the_same_plan(device):
    linear = bqtune.Linear(random_tensor(), device=device)
    x = torch.randn(1 + 70 * K).to(linear.weight)[1:].view(70, K)
    assert linear(x).equal(linear(x.clone()))


def test_strided_and_empty_inputs(device):
    tensor = random_tensor()
    linear = bqtune.Linear(tensor, device=device)
    wide = torch.randn(2 * K, 2 * K, dtype=torch.bfloat16, device=device)
    for x in wide[:, 1 : K + 1], wide[:K].T, wide[:1, ::2].expand(30, K):
        assert_product(linear(x), x, tensor)
    assert linear(wide[:0, :K]).shape == (0, N)


def test_threads_share_a_layer():
    tensor = random_tensor()
    linear = bqtune.Linear(tensor)
    inputs = [torch.randn(tokens, K) for tokens in range(1, 300, 20)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(linear, inputs), strict=True):
            assert_product(y, x, tensor)


def test_the_packed_weight_is_the_only_copy_and_dies_with_the_layer():
    tensor = random_tensor("nvfp4", 512, 512)
    linear = bqtune.Linear(tensor)
    held = sum(buffer.nbytes for buffer in linear.buffers())
    assert held < 1.02 * (tensor.codes.nbytes + tensor.scales.nbytes)
    weight = weakref.ref(payload.weights_of(linear.payload)[0])
    assert weight() is not None
    del linear
    gc.collect(0)
    assert weight() is None


def test_a_table_picks_the_plans_and_strict_binding_needs_one(tmp_path):
    workload = {"op": "dense", "format": "mxfp8", "shapes": [{"n": 24, "k": 96}], "tokens": [1]}
    config = {"device": "cpu", "budget": "5m", "workloads": [workload | {"strategies": "dequant"}]}
    (tmp_path / "tiny.yaml").write_text(json.dumps(config))
    program = Path(os.environ["BQ_LIBRARY_DIR"], "bqtune")
    for command in "run tiny.yaml", "export --db tiny.db --format json -o table.json":
        subprocess.run([program, *command.split()], cwd=tmp_path, check=True)
    tensor, x = random_tensor("mxfp8", 24, 96), torch.randn(1, 96, dtype=torch.bfloat16)
    assert bqtune.Linear(tensor).explain(1).source == "model"
    try:
        bqtune.set_binding(strict=True, max_tokens=1)
        with pytest.raises(bqtune.Error, match="strict") as failure:
            bqtune.Linear(tensor)(x)
        assert failure.value.status == "miss"
        bqtune.add_table(tmp_path / "table.json")
        linear = bqtune.Linear(tensor)
        assert_product(linear(x), x, tensor)
        assert (linear.explain(1).source, linear.explain(1).family) == ("table", "cpu_dequant")
    finally:
        bqtune.set_binding()


def layer():
    return bqtune.Linear(random_tensor())


def call(bias=None, n=N, packed=None):
    packed = layer().payload if packed is None else packed
    return operators.call(operators.linear, torch.ones(K), packed, bias, n, K)


REFUSALS = {
    "last dimension of x": lambda: layer()(torch.ones(2, K + 1)),
    "activations are torch.float64": lambda: layer()(torch.ones(K, dtype=torch.float64)),
    "device of x": lambda: layer()(torch.ones(K, device="meta")),
    "the bias is": lambda: bqtune.Linear(random_tensor(), torch.ones(N + 1)),
    "shape of the bias": lambda: call(bias=torch.ones(1)),
    "type of the bias": lambda: call(bias=torch.ones(N).int()),
    "shape of the weight": lambda: call(n=N - 1),
    "not the payload": lambda: call(packed=torch.zeros(4096, dtype=torch.uint8)),
    "contiguous bytes": lambda: call(packed=layer().payload[64:].clone()),
    'format is "int4"': lambda: random_tensor("int4"),
    "multiple of 32": lambda: random_tensor("mxfp4", 8, 48),
    r"expected \[n, k\]": lambda: bqtune.quantize(torch.ones(32), "mxfp8"),
    "(?i)nan|finite": lambda: bqtune.quantize(torch.full((1, 32), torch.nan), "mxfp8"),
    "the scales are": lambda: replace(random_tensor(), scales=torch.ones(1)),
    "absent.json": lambda: bqtune.add_table("absent.json"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused(message):
    with pytest.raises((ValueError, bqtune.Error), match=message):
        REFUSALS[message]()
