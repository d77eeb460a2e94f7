"""The pages leave out no option or config key that the program has."""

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
    assert keys - set(re.findall(r"[\w$]+", (ROOT / "docs/config.md").read_text())) == set()
