"""Which of libbq's devices stands for one of PyTorch's."""

import json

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


def test_a_table_for_another_device_says_so(tmp_path, monkeypatch):
    path = tmp_path / "table.json"
    table = {"bq_table": 1, "name": "t", "backend": "cuda", "device": "Elsewhere", "units": 1}
    path.write_text(json.dumps(table | {"entries": []}))
    with pytest.warns(UserWarning, match="table t is for Elsewhere with 1 units, not "):
        bqtune.add_table(path)
    monkeypatch.setenv("BQ_TABLE", str(path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="table t is for Elsewhere"):
        Context(torch.device("cpu"))
