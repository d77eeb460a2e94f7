"""The benchmark's scripts, on tiny models. vLLM's own kernels need a GPU, so their runs fail."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks/vllm/compare.py"


@pytest.mark.slow
def test_reports_what_ran_and_what_failed(tmp_path, monkeypatch):
    runs = ["30b-a3b-fp8:bqtune", "8b-nvfp4:marlin", "8b-nvfp4:bqtune", "30b-a3b-fp8:reload"]
    options = [
        "--tiny",
        "--layers=1",
        "--tune=5",
        "--gib=60",
        "--limit=400",
        "--options",
        '{"enforce_eager": true}',
    ]
    command = [sys.executable, SCRIPT, "-o", tmp_path, *options, *runs]
    monkeypatch.setenv("PATH", os.environ["BQ_LIBRARY_DIR"], prepend=os.pathsep)
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    print(result.stdout)
    assert result.returncode == 1
    assert "8b-nvfp4:marlin FAILED" in result.stdout
    assert "runs 4 layers, and a table covers 4 of them" in result.stdout
    checks = json.loads((tmp_path / "30b-a3b-fp8-reload.json").read_text())["checks"]
    assert list(checks.values()) == [True] * 4
    lines = (tmp_path / "report.md").read_text().splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| bqtune")]
    assert len(rows) == 2
    # Log-probabilities spread by 2, and BF16 logits near 4 are 0.03 apart.
    assert all(float(error) < 0.03 for row in rows for error in row[-2:])
