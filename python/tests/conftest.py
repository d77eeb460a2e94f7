import os
import subprocess
from pathlib import Path

import pytest
import torch
from tiny_models import save_model

# These tensors are tiny, and threads would only wait for each other.
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no CUDA device")
    return request.param


@pytest.fixture(scope="session")
def convert(tmp_path_factory):
    """Runs `bqtune convert`, and returns the new folder."""

    def run(source, *options):
        output = tmp_path_factory.mktemp("converted")
        program = Path(os.environ["BQ_LIBRARY_DIR"], "bqtune")
        subprocess.run([program, "convert", source, *options, "-o", output], check=True)
        return output

    return run


@pytest.fixture(scope="session")
def make_model(tmp_path_factory):
    """Saves a tiny model with random weights, and returns its folder."""

    def make(model_type, **settings):
        return save_model(tmp_path_factory.mktemp(model_type), model_type, **settings)

    return make


@pytest.fixture(scope="session")
def llama(make_model):
    return make_model("llama", attention_bias=True)


@pytest.fixture(scope="session")
def mix(convert):
    """Converts to FP8 blocks, requantizes to MXFP8, and makes the MLPs NVFP4."""

    def run(source):
        mxfp8 = convert(convert(source, "--to", "fp8_block"), "--to", "mxfp8")
        return convert(mxfp8, "--to", "nvfp4", "--fqns", "mlp")

    return run


@pytest.fixture(scope="session")
def mixed(mix, llama):
    return mix(llama)
