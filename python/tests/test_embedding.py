import copy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from layers import BOUNDS, FORMATS, K, N, assert_product, random_tensor

import bqtune


@pytest.mark.parametrize("format", FORMATS)
def test_rows_are_exactly_what_libbq_decodes(format, device):
    tensor = random_tensor(format)
    embedding = bqtune.Embedding(tensor, device=device)
    for dtype in BOUNDS:
        for ids in torch.randperm(N).view(4, -1), torch.tensor(N - 1), torch.tensor([]).int():
            rows = embedding.to(dtype)(ids.to(device)).cpu()
            assert (rows.dtype, rows.shape) == (dtype, (*ids.shape, K))
            assert rows.equal(tensor.dequantize()[ids].to(dtype))


def test_the_smallest_exponent_is_not_zero():
    tensor = bqtune.quantize(torch.full((1, 32), 256.0), "mxfp8")
    tensor.scales.view(torch.uint8).zero_()
    rows = bqtune.Embedding(tensor, dtype=torch.float32)(torch.tensor([0]))
    assert rows.equal(torch.full((1, 32), 2.0**-119))


OUTSIDE = -1, N, 2**32 + 1


@pytest.mark.parametrize("row", OUTSIDE)
def test_a_row_out_of_range_is_an_index_error_on_the_cpu(row):
    with pytest.raises(IndexError, match=f"an id is {row}"):
        bqtune.Embedding(random_tensor())(torch.tensor([1, row]))


LOOK_UP_IN_A_GRAPH = f"""
import sys, torch, bqtune
embedding = bqtune.Embedding(bqtune.quantize(torch.randn({N}, {K}), "nvfp4"), device="cuda")
ids, graph = torch.tensor([0, {N - 1}], device="cuda"), torch.cuda.CUDAGraph()
embedding(ids)
with torch.cuda.graph(graph):
    embedding(ids)
for row in 1, int(sys.argv[1]):
    ids[0] = row
    graph.replay()
    torch.cuda.synchronize()
    print(row, flush=True)
"""


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("row", OUTSIDE)
def test_a_row_out_of_range_asserts_on_a_cuda_device(row):
    """In a process of its own, since the assertion leaves the device unusable."""
    command = sys.executable, "-c", LOOK_UP_IN_A_GRAPH, str(row)
    folder = Path(bqtune.__file__).parents[1]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (done.stdout, done.returncode != 0) == ("1\n", True), done.stderr
    assert "assert" in done.stderr.lower()


def test_a_shard_gives_zeros_for_the_rows_of_others(device):
    embedding = bqtune.Embedding(random_tensor(), device=device, shard=True)
    ids = torch.tensor([1, *OUTSIDE], device=device)
    for look_up in embedding, torch.export.export(embedding, (ids,)).module():
        assert look_up(ids).any(1).tolist() == [True, False, False, False]


def test_a_tied_head_shares_one_packed_copy_wherever_it_goes(device):
    embedding = bqtune.Embedding(random_tensor())
    pair = torch.nn.Sequential(embedding, bqtune.Linear(embedding))
    embedding, head = copy.deepcopy(pair).to(device)
    assert head.payload is embedding.payload
    tensor = random_tensor()
    head.update(tensor)
    rows = embedding(torch.arange(N, device=device))
    assert rows.cpu().equal(tensor.dequantize().bfloat16())
    assert_product(head(rows), rows, tensor)


def test_a_nan_scale_is_refused():
    tensor = replace(random_tensor("fp8_tensor"), scales=torch.full((1, 1), torch.nan))
    with pytest.raises(bqtune.Error, match="scale"):
        bqtune.Embedding(tensor)
