"""The pages leave out no option, config key or exported function."""

import json
import re
import subprocess

from desk import BUILD
from pages import PAGES, ROOT

MANUAL = "".join(page.read_text() for page in PAGES).replace("-o ", "--out ")


def help_of(*command):
    return subprocess.check_output([BUILD / "bqtune", "help", *command], text=True)


def test_every_option_is_in_the_manual():
    commands = re.findall(r"^  (\w+)  ", help_of(), re.MULTILINE)
    assert "run" in commands
    options = {option for each in commands for option in re.findall(r"--[\w-]+", help_of(each))}
    assert options - set(re.findall(r"--[\w-]+", MANUAL)) == set()


def keys_of(schema):
    if isinstance(schema, list):
        return set().union(*map(keys_of, schema))
    if not isinstance(schema, dict):
        return set()
    return set(schema.get("properties", ())) | keys_of(list(schema.values()))


def test_every_config_key_is_on_its_page():
    keys = keys_of(json.loads((ROOT / "configs/schema.json").read_text()))
    assert {"budget", "tokens"} <= keys
    # The page refers to bq_problem for the meaning of its members.
    header = (ROOT / "kernels/include/bq_base.h").read_text()
    problem = re.search(r"struct bq_problem \{.*?\}", header, re.DOTALL)[0]
    commented = re.findall(r"(\w+); +/\*", problem)
    page = re.findall(r"[\w$]+", (ROOT / "docs/config.md").read_text())
    assert keys - {*page, *commented} == set()


def test_every_exported_function_is_in_the_manual():
    headers = "".join(header.read_text() for header in (ROOT / "kernels/include").glob("*.h"))
    functions = set(re.findall(r"^BQ_API\s[^;(]*?(\w+)\(", headers, re.MULTILINE))
    assert {"bq_op_run", "bq_last_error", "bq_checkpoint_open"} <= functions
    assert functions - set(re.findall(r"\w+", MANUAL)) == set()
