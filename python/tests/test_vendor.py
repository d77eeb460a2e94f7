"""The command and PyTorch, which brings its own CUDA libraries and OpenMP runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import bqtune
import bqtune_native

PROGRAM = Path(os.environ["BQ_LIBRARY_DIR"], "bqtune")


@pytest.mark.parametrize(
    ("version", "names"),
    [
        ("'12.8'", ["cuda_nvrtc", "cublas"]),
        ("'13.0'", ["cu13"]),
        ("None", ["cu13", "cuda_nvrtc", "cublas"]),
    ],
)
def test_the_command_takes_the_wheels_of_pytorchs_version(version, names, tmp_path):
    for folder in ("torch", "nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cublas/lib", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('this import takes seconds')")
    (tmp_path / "torch/version.py").write_text(f"cuda: str | None = {version}")
    (tmp_path / "bin/bqtune").symlink_to("/usr/bin/env")
    script = f"import bqtune_native as n; n.PREFIX = {str(tmp_path)!r}; n.main()"
    path = f"{tmp_path}:{Path(bqtune_native.PREFIX).parent}"
    printed = subprocess.check_output([sys.executable, "-Sc", script], env={"PYTHONPATH": path})
    folders = ":".join(f"{tmp_path}/nvidia/{name}/lib" for name in names)
    assert f"BQ_CUDA_PATH={folders}" in printed.decode().splitlines()


def test_those_are_the_ones_that_pytorch_has_loaded():
    paths = {Path(word) for word in Path("/proc/self/maps").read_text().split() if "/" in word}
    loaded = [path for path in paths if path.name.startswith(("libnvrtc.so", "libcublasLt.so"))]
    if not any("nvidia" in path.parts for path in loaded):
        pytest.skip("this PyTorch does not take CUDA from NVIDIA's wheels")
    assert len(loaded) == 2
    assert {path.parent for path in loaded} <= {
        Path(folder).resolve() for folder in bqtune_native._cuda_folders()
    }


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A table of cuBLASLt's plans, from the command with the libraries that it finds by itself."""
    if not torch.cuda.is_available() or torch.version.hip:
        pytest.skip("PyTorch finds no CUDA device")
    folder = tmp_path_factory.mktemp("vendor")
    workload = {"format": "fp8_block", "shapes": [{"n": 1792, "k": 1280}], "tokens": [16, 1024]}
    workloads = [{**workload, "families": ["cuda_dequant"]}]
    config = {"device": "cuda:0", "budget": "10s", "workloads": workloads}
    (folder / "vendor.yaml").write_text(json.dumps(config))
    subprocess.run([PROGRAM, "run", "vendor.yaml"], cwd=folder, check=True)
    return (folder / "vendor_table.json").read_text()


@pytest.mark.parametrize("versions_apart", [0, 1000])
def test_cuda_keeps_the_commands_vendor_plans(tuned, versions_apart, tmp_path):
    table = json.loads(tuned)
    for plan in table["entries"][0]["ranges"]:
        plan["params"]["version"] -= versions_apart
    (tmp_path / "table.json").write_text(json.dumps(table))
    bqtune.add_table(tmp_path / "table.json", "cuda")
    weights = bqtune.quantize(torch.randn(1792, 1280), "fp8_block")
    linear = bqtune.Linear(weights, device="cuda")
    for tokens in (16, 100, 1024):
        choice = linear.explain(tokens)
        assert (choice.source, choice.family) == ("table", "cuda_dequant"), choice.reason
        x = torch.randn(tokens, 1280).bfloat16()
        exact = x.double() @ weights.dequantize().double().T
        assert (linear(x.cuda()).cpu() - exact).norm() < 2**-7 * exact.norm()


BOUND = """
import os, sys, torch, bqtune
bqtune.add_table(sys.argv[1])
choice = bqtune.Linear(bqtune.quantize(torch.ones(64, 128), "mxfp8")).explain(1)
print(len(os.sched_getaffinity(0)), choice.source)
"""


def test_openmps_pinning_leaves_the_cpu_its_table(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("this needs two processors")
    workload = {"format": "mxfp8", "shapes": [{"n": 64, "k": 128}], "tokens": 1}
    workloads = [{**workload, "families": ["cpu_portable"]}]
    config = {"device": "cpu", "timing": {"cache": "warm"}, "workloads": workloads}
    (tmp_path / "cpu.yaml").write_text(json.dumps(config))
    subprocess.run([PROGRAM, "run", "cpu.yaml"], cwd=tmp_path, check=True)
    settings = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads", "PYTHONPATH": ":".join(sys.path)}
    command = [sys.executable, "-c", BOUND, tmp_path / "cpu_table.json"]
    assert subprocess.check_output(command, env=os.environ | settings, text=True) == "1 table\n"
