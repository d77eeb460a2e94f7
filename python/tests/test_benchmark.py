import csv
import runpy
import sys
from pathlib import Path

import bqtune
from bqtune.benchmark import Shape, main


def test_the_default_shape_has_llamas_parameter_count():
    shape = Shape()
    layer = sum(n * k for n, k in shape.matrices().values()) + 2 * shape.hidden
    assert shape.layers * layer + (2 * shape.vocabulary + 1) * shape.hidden == 8_030_261_248


def run(device, options):
    sizes = "--layers 2 --hidden 128 --intermediate 256 --heads 4 --kv-heads 2 --vocabulary 300"
    try:
        return main(f"--device {device} {sizes} {options}".split())
    finally:
        bqtune.set_binding(device)


def test_a_missing_table_is_status_2(capsys):
    assert run("cpu", "--table absent.json") == 2
    assert "absent.json" in capsys.readouterr().err


def test_every_format_runs_the_same_model(device, capsys):
    assert run(device, "--context 9 --batch 2 --repeats 2 --quantize-head") == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    errors = {row["format"]: float(row["logit_error"]) for row in rows}
    assert 0 == errors["bf16"] < errors["fp8_block"] < 0.1 < errors["nvfp4"] < 0.4


def test_generate_times_models_that_agree(device, monkeypatch, capsys):
    sizes = "--num-hidden-layers 2 --hidden-size 256 --intermediate-size 256 --vocab-size 300"
    options = f"generate.py --device {device} {sizes} --batches 2 --prompt 4 --tokens 3 --repeats 1"
    monkeypatch.setattr(sys, "argv", options.split())
    runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/generate.py"), run_name="__main__")
    name, batch, *_, error = capsys.readouterr().out.splitlines()[-1].split()
    assert (name, batch) == ("bqtune", "2")
    assert 0 < float(error) < 0.1
