"""Checks what it can of a shell example that this machine cannot, or should not, run."""

import re
import shlex
from functools import cache
from importlib.util import find_spec
from itertools import groupby, takewhile
from pathlib import Path

from desk import BUILD, Desk, ExampleError
from pages import ROOT


def is_unrun(script: str) -> bool:
    return script.startswith(("# Needs ", "# Takes ")) or "./dev " in script


def _commands(script: str) -> list[list[str]]:
    commands = []
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        runs = groupby(words, lambda word: word[:1] in "();<>|&")
        commands += [list(run) for is_operator, run in runs if not is_operator]
    return commands


def _after(words: list[str], program: str) -> list[str]:
    """The arguments, if the command calls that program, perhaps by sudo or with variables set."""
    called = [word for word in words if word != "sudo" and not re.match(r"[A-Z_]+=", word)]
    return called[1:] if called and Path(called[0]).name == program else []


def _check_bqtune(desk: Desk, arguments: list[str]) -> None:
    """Options are read in order, so --help at their end is reached only if all are known."""
    verb, *rest = arguments
    options = list(takewhile(lambda word: word != "--", rest))
    desk.run("bqtune", verb, *options, "--help")
    if verb in ("run", "bench", "slurm") and not _is_made_earlier(rest[0]):
        listing = ["run", rest[0]] if verb == "bench" else [verb, *options]
        desk.run("bqtune", *listing, "--dry-run")


def _is_made_earlier(config: str) -> bool:
    return config.endswith((".log", ".jsonl")) or config.startswith("build/")


@cache
def _build_files() -> str:
    files = [ROOT / "benchmarks/CMakeLists.txt", *ROOT.glob("tests/**/CMakeLists.txt")]
    return "".join(file.read_text() for file in files)


def _exists(word: str) -> bool:
    """A build may leave a program out, as it does CUDA's tests where there is no toolkit."""
    folder, _, name = word.partition("/")
    if folder == "build" and name:
        target = re.escape(name.removeprefix("test_"))
        return (BUILD / name).exists() or bool(re.search(rf"\b{target}\b", _build_files()))
    return folder not in ("configs", "examples", "python", "tests") or (ROOT / word).exists()


def check_unrun(desk: Desk, script: str) -> None:
    """The desk links to the checkout."""
    desk.run("bash", "-nc", script)
    for words in _commands(script):
        missing = [word for word in words if not _exists(word)]
        match _after(words, "dev"):
            case [verb, *_] if f"./dev {verb} " not in desk.run(ROOT / "dev", "help"):
                missing.append(verb)
        match _after(words, "python"):
            case ["-m", module, *_] if not find_spec(module):
                missing.append(module)
        if missing:
            raise ExampleError(f"there is no {missing[0]}")
        if arguments := _after(words, "bqtune"):
            _check_bqtune(desk, arguments)
