"""The program and libraries that a wheel carries, and the `bqtune` command that starts them.

This is apart from `bqtune`, whose import of PyTorch would add seconds to every command.
"""

import os
import signal
import sys
from importlib.util import find_spec
from runpy import run_path
from typing import NoReturn

PREFIX = os.path.dirname(os.path.abspath(__file__))
LIBRARY_DIR = os.path.join(PREFIX, "lib")

# Where NVIDIA's wheels put NVRTC and cuBLASLt, by CUDA's major version.
_WHEEL_FOLDERS = {"13": ["cu13"], "12": ["cuda_nvrtc", "cublas"]}


def _cuda_of_torch() -> str:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return ""
    version = run_path(os.path.join(os.path.dirname(spec.origin), "version.py"))
    return str(version["cuda"]).partition(".")[0]


def _cuda_folders() -> list[str]:
    """Only those of PyTorch's version, if it has one: an upgrade leaves the others behind."""
    names = _WHEEL_FOLDERS.get(_cuda_of_torch()) or [*_WHEEL_FOLDERS["13"], *_WHEEL_FOLDERS["12"]]
    folders = (os.path.join(root, "nvidia", name, "lib") for root in sys.path for name in names)
    return [os.path.abspath(folder) for folder in folders if os.path.isdir(folder)]


def main() -> NoReturn:
    """Tunes with the libraries that PyTorch will run, so plans and kernels are the same."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    os.environ.setdefault("BQ_CUDA_PATH", os.pathsep.join(_cuda_folders()))
    program = os.path.join(PREFIX, "bin", "bqtune")
    os.execv(program, [program, *sys.argv[1:]])
