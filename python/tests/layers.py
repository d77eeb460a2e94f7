"""Random layers, and what they should compute."""

import torch

import bqtune

# libbq's bounds on the relative L2 error against float64.
BOUNDS = {torch.bfloat16: 5e-3, torch.float16: 7e-4, torch.float32: 1e-5}
N, K = 200, 160  # fp8_block has a short block in each direction
BLOCK_FORMATS = bqtune.FORMATS[:6]  # which every back end and checkpoint has
FORMATS = *BLOCK_FORMATS, "affine3_g32"


def random_tensor(format="nvfp4", n=N, k=K):
    """Its blocks have different scales, so that taking the wrong one shows."""
    sizes = torch.logspace(-1, 0, n)[:, None] * torch.logspace(-1, 0, k)
    return bqtune.quantize(torch.randn(n, k) * sizes, format)


def relative_error(got, expected):
    assert got.shape == expected.shape
    got, expected = got.cpu().double(), expected.cpu().double()
    return (got - expected).norm() / expected.norm()


def assert_product(y, x, tensor, bias=None):
    expected = x.cpu().double() @ tensor.dequantize().double().T
    if bias is not None:
        expected += bias.cpu().double()
    assert y.dtype == x.dtype
    assert relative_error(y, expected) <= BOUNDS[x.dtype]
