"""Uses a copy of a release's folder with today's build."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ROOT / "kernels/include"
RELEASES = Path(__file__).parent / "releases"
BUILD = Path(os.environ["BQ_LIBRARY_DIR"])
LINKING = ["-L", BUILD, f"-Wl,-rpath,{BUILD}", "-lbq", "-lbq_checkpoint", "-lm"]


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stderr if status else done.stdout


def bqtune(*arguments, **options):
    return run(BUILD / "bqtune", *arguments, **options)


def rows(*arguments):
    return json.loads(bqtune(*arguments, "--format", "json"))


def compile_c(*arguments):
    run("cc", "-std=c11", "-Werror=all", "-I", HEADERS, *arguments, *LINKING)


def unpack(release, folder):
    """Makes the copy the current folder, and builds its plug-in."""
    shutil.copytree(release, folder, dirs_exist_ok=True)
    os.chdir(folder)
    compile_c("-shared", "-fPIC", "plugin.c", "-o", "libplugin.so")


def views(database):
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT name FROM sqlite_master WHERE type = 'view' AND name NOT GLOB 'private_*'"
        return sorted(name for (name,) in connection.execute(query))


def request(path, *options):
    socket = ["--unix-socket", "bqtune.sock", "--retry", "9", "--retry-all-errors"]
    return run("curl", "--silent", "--fail-with-body", *socket, *options, f"http://localhost{path}")


@contextmanager
def daemon():
    command = [BUILD / "bqtune", "serve", "--state", ".", "--plugin", "./libplugin.so"]
    with subprocess.Popen(command) as process:
        try:
            request("/healthz")
            yield
        finally:
            process.terminate()
