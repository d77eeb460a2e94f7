"""Follows a page from top to bottom. docs/testing.md says what each kind of example gets."""

import contextlib
import io
import json
import re
import runpy
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any
from unittest import mock

from desk import HERE, Desk, ExampleError
from fragments import run_fragments
from pages import Example, examples
from unrun import check_unrun, is_unrun

import bqtune

# Python runs in this process, since importing PyTorch takes longer than any example.
_python_lock = threading.Lock()

LEAST_WORKLOADS = "workloads: {format: nvfp4, shapes: {n: 64, k: 64}}\n"
CMAKE_START = """cmake_minimum_required(VERSION 3.18)
project(program C)
add_executable(program program.c)
"""


class Reader:
    def __init__(self, desk: Desk, checkout: Desk) -> None:
        self._desk = desk
        self._checkout = checkout
        self._variables: dict[str, Any] = {}
        self._fragments: list[Example] = []

    def follow(self, page: Path) -> None:
        handlers: dict[str, Callable[[Example], None]] = {
            "c": self._c,
            "cmake": self._cmake,
            "json": self._json,
            "python": self._python,
            "sh": self._shell,
            "sql": self._sql,
            "yaml": self._yaml,
        }
        found = examples(page)
        scripts = [each.text for each in found if each.language == "sh"]
        if any(re.search(r"\bbuild/|-Lbuild", text) for text in scripts if not is_unrun(text)):
            self._desk.link_checkout()
        for example in found:
            try:
                if example.language not in handlers:
                    raise ExampleError(f"expected one of {', '.join(handlers)}")
                handlers[example.language](example)
            except (Exception, SystemExit) as error:
                raise ExampleError(f"{example.place}: {type(error).__name__}: {error}") from error
        run_fragments(self._desk, HERE / f"programs/{page.stem}.c.in", self._fragments)

    def _save(self, name: str, text: str) -> Path:
        path = self._desk.folder / name
        path.write_text(text)
        return path

    def _c(self, example: Example) -> None:
        if named := re.match(r"/\* (\w+\.c) \*/\n", example.text):
            self._save(named[1], example.text)
        else:
            self._fragments.append(example)

    def _cmake(self, example: Example) -> None:
        self._save("CMakeLists.txt", CMAKE_START + example.text)
        self._desk.shell("cmake -B project -G Ninja; cmake --build project; project/program")

    def _json(self, example: Example) -> None:
        bqtune.add_table(self._save("example.json", example.text))

    def _sql(self, example: Example) -> None:
        query = "bqtune", "query", "--db", "quickstart.db", "--format", "json", example.text
        if not json.loads(self._desk.run(*query)):
            raise ExampleError("the query gives no row")

    def _yaml(self, example: Example) -> None:
        whole = example.text if "workloads:" in example.text else example.text + LEAST_WORKLOADS
        self._desk.run("bqtune", "run", self._save("example.yaml", whole), "--dry-run")

    def _shell(self, example: Example) -> None:
        if is_unrun(example.text):
            check_unrun(self._checkout, example.text)
            return
        lines = example.text.splitlines()
        for is_python, run in groupby(lines, lambda line: line.startswith("python -m ")):
            if is_python:
                for line in run:
                    self._python_module(shlex.split(line, comments=True)[2:])
            else:
                self._desk.shell("\n".join(run))

    @contextlib.contextmanager
    def _in_python(self) -> Iterator[None]:
        printed = io.StringIO()
        with _python_lock, contextlib.chdir(self._desk.folder), contextlib.redirect_stdout(printed):
            yield
        self._desk.output += printed.getvalue()

    def _python(self, example: Example) -> None:
        with self._in_python():
            exec(compile(example.text, example.place, "exec"), self._variables)

    def _python_module(self, arguments: list[str]) -> None:
        with self._in_python(), mock.patch.object(sys, "argv", arguments):
            try:
                runpy.run_module(arguments[0], run_name="__main__")
            except SystemExit as ending:
                if ending.code:
                    raise
