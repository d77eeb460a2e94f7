"""A desk is a folder and an environment, as a reader has them after installing bqtune."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from pages import ROOT

HERE = Path(__file__).parent
BUILD = Path(os.environ["BQ_LIBRARY_DIR"])
HANG_SECONDS = 600


class ExampleError(Exception):
    pass


class Desk:
    def __init__(self, folder: Path, prefix: Path) -> None:
        self.folder = folder
        self.prefix = prefix
        self.output = ""
        self._groups: list[int] = []
        libraries = next(prefix.rglob("libbq.so")).parent
        programs = [HERE / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        self._environment = os.environ | {
            "HOME": str(folder),
            "PATH": os.pathsep.join(map(str, programs)),
            "BQ_REAL_PROGRAM": str(prefix / "bin/bqtune"),
            "CMAKE_PREFIX_PATH": str(prefix),
            "LD_LIBRARY_PATH": str(libraries),
            "PKG_CONFIG_PATH": str(libraries / "pkgconfig"),
            "CUDA_VISIBLE_DEVICES": "-1",
            "HIP_VISIBLE_DEVICES": "-1",
        }

    def copy(self, folder: Path) -> "Desk":
        shutil.copytree(self.folder, folder, symlinks=True)
        return Desk(folder, self.prefix)

    def link_checkout(self) -> None:
        for name in "configs", "examples", "kernels", "python", "tests":
            (self.folder / name).symlink_to(ROOT / name)
        (self.folder / "build").symlink_to(BUILD)
        self._environment["BQ"] = str(self.folder)

    def run(self, *command: str | Path) -> str:
        """Gives its standard output. What it starts in the background stays until `clear`."""
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
            self._groups.append(process.pid)
            status = process.wait(HANG_SECONDS)
            self._groups = [group for group in self._groups if _signal(group, 0)]
            out.seek(0)
            errors.seek(0)
            text = out.read()
            if status:
                raise ExampleError(f"{command[0]} exited with {status}:\n{text}{errors.read()}")
        self.output += text
        return text

    def shell(self, script: str) -> None:
        """Any command that fails is an error, even before `&&`. A `cd` holds afterwards."""
        note = self.folder / ".folder"
        strict = "set -eo pipefail\n" + script.replace(" && ", "; ")
        self.run("bash", "-xc", f"{strict}\npwd > '{note}'")
        self.folder = Path(note.read_text().rstrip("\n"))

    def clear(self) -> None:
        for group in self._groups:
            _signal(group, signal.SIGKILL)


def _signal(group: int, number: int) -> bool:
    with suppress(ProcessLookupError):
        os.killpg(group, number)
        return True
    return False
