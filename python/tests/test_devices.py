"""Which of libbq's devices stands for one of PyTorch's."""

import pytest
import torch

import bqtune
from bqtune.devices import Context


@pytest.mark.parametrize(("hip", "name"), [(None, "cuda:99"), ("7.0.51831", "hip:99")])
def test_a_gpu_is_opened_by_the_back_end_that_pytorch_was_built_for(monkeypatch, hip, name):
    monkeypatch.setattr(torch.version, "hip", hip)
    with pytest.raises(bqtune.Error, match=f'opening device "{name}"') as failure:
        Context(torch.device("cuda:99"))
    assert failure.value.status == "no_device"


def test_a_pytorch_for_rocm_keeps_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0.51831")
    assert Context(torch.device("cpu")).handle
