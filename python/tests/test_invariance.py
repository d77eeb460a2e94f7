"""Under set_batch_invariant, a token's bits do not depend on its batch."""

import pytest
import torch

import bqtune


@pytest.fixture(autouse=True)
def _switched_off_afterwards():
    yield
    bqtune.set_batch_invariant(False)


def is_invariant(function, *batch):
    whole = function(*batch)
    parts = slice(0, 1), slice(299, 300), slice(5, 8), slice(100, 140)
    return all(
        torch.equal(function(*(each[part] for each in batch)), whole[part]) for part in parts
    )


@pytest.mark.parametrize("format", ["fp8_block", "nvfp4"])
def test_the_switch_reaches_a_layer_that_has_run(format):
    torch.manual_seed(0)
    layer = bqtune.Linear(bqtune.quantize(torch.randn(512, 1024), format), dtype=torch.float32)
    x = torch.randn(300, 1024)
    if is_invariant(layer, x):
        pytest.skip("this CPU has one kernel for all counts")
    bqtune.set_batch_invariant(True)
    assert is_invariant(layer, x)
    bqtune.set_batch_invariant(False)
    assert not is_invariant(layer, x)


def test_experts():
    torch.manual_seed(0)
    bqtune.set_batch_invariant(True)
    gate_up = [bqtune.quantize(torch.randn(256, 256), "mxfp4") for _ in range(4)]
    down = [bqtune.quantize(torch.randn(256, 128), "mxfp4") for _ in range(4)]
    layer = bqtune.Experts({"gate_up_proj": gate_up, "down_proj": down}, dtype=torch.float32)
    weights, ids = torch.rand(300, 4).topk(3)
    assert is_invariant(layer, torch.randn(300, 256), ids, weights)


def test_a_norm_that_no_layer_finishes(device):
    values, squares = torch.randn(300, 4112, device=device), torch.rand(300, 257, device=device)

    def finish(*rows):
        return bqtune.Normed(*rows, 1e-5).tensor()

    usual = finish(values, squares)
    bqtune.set_batch_invariant(True)
    torch.testing.assert_close(finish(values, squares), usual)
    assert is_invariant(finish, values, squares)
