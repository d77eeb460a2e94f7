"""configs/schema.json says what the config reader does. The reader's refusals list its names."""

import json
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jsonschema
import pytest
import yaml

ROOT = Path(__file__).parents[3]
SCHEMA = json.loads((ROOT / "configs/schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
TOP, DEFINED = SCHEMA["properties"], SCHEMA["definitions"]
WORKLOAD, TIMING = DEFINED["workload"]["properties"], TOP["timing"]["properties"]

Config = dict[str, Any]


def workload(**keys: object) -> Config:
    return {"workloads": [{"format": "nvfp4", "shapes": {"n": 8, "k": 128}, **keys}]}


def top(**keys: object) -> Config:
    return {**workload(), **keys}


def read(config: Config) -> subprocess.CompletedProcess[str]:
    program = Path(os.environ["BQ_LIBRARY_DIR"], "bqtune")
    command = [str(program), "run", "/dev/stdin", "--dry-run", "--device", "cpu"]
    return subprocess.run(command, input=json.dumps(config), text=True, capture_output=True)


def offered(config: Config) -> list[str]:
    """The names that the reader expected, in place of the one in `config` that it does not know."""
    assert not VALIDATOR.is_valid(config)
    names = re.search(r"; expected (\w+(, \w+)* or \w+)", read(config).stderr)
    assert names, read(config).stderr
    return re.split(", | or ", names[1])


def test_the_schema_is_one() -> None:
    VALIDATOR.check_schema(SCHEMA)


@pytest.mark.parametrize(
    "path",
    [*ROOT.glob("configs/**/*.yaml"), *ROOT.glob("examples/**/*.yaml")],
    ids=lambda path: str(path.relative_to(ROOT)),
)
def test_shipped_configs_are_valid(path: Path) -> None:
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


def test_the_manual_s_configs_are_valid() -> None:
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    configs = [
        block for block in re.findall("```yaml\n(.*?)```", text, re.S) if "workloads" in block
    ]
    assert configs
    for block in configs:
        VALIDATOR.validate(yaml.safe_load(block))


@pytest.mark.parametrize(
    ("config", "names"),
    [
        (top(unknown=1), TOP),
        (top(timing={"unknown": 1}), TIMING),
        (top(search="unknown"), TOP["search"]["enum"]),
        (top(timing={"launch": "unknown"}), TIMING["launch"]["enum"]),
        (top(timing={"cache": "unknown"}), TIMING["cache"]["enum"]),
        (workload(unknown=1), WORKLOAD),
        (workload(tokens={"unknown": 1}), DEFINED["tokens"]["then"]["properties"]),
        (workload(routing={"unknown": 1}), DEFINED["routing"]["properties"]),
        (workload(op="unknown"), WORKLOAD["op"]["enum"]),
        (workload(format="unknown"), DEFINED["format"]["anyOf"][0]["enum"]),
        (workload(activation="unknown"), DEFINED["activation"]["enum"]),
        (workload(function="unknown"), WORKLOAD["function"]["enum"]),
        (workload(gating="unknown"), WORKLOAD["gating"]["enum"]),
        (workload(scaling="unknown"), DEFINED["scaling"]["enum"]),
        (workload(backward_override="unknown"), DEFINED["backward"]["enum"]),
        (workload(strategies="unknown"), DEFINED["strategy"]["enum"]),
    ],
)
def test_both_know_the_same_names(config: Config, names: list[str] | Config) -> None:
    assert sorted(offered(config)) == sorted(names)


@pytest.mark.parametrize("op", WORKLOAD["op"]["enum"])
def test_both_want_the_same_sizes(op: str) -> None:
    sizes = offered(workload(op=op, shapes={"unknown": 1}))
    VALIDATOR.validate(workload(op=op, shapes=dict.fromkeys(sizes, 32)))
    for absent in sizes:
        shape = {size: 32 for size in sizes if size != absent}
        assert not VALIDATOR.is_valid(workload(op=op, shapes=shape))


@pytest.mark.parametrize(
    ("place", "key", "values"),
    [
        (
            workload,
            "format",
            [f"affine{bits}_g{group}" for bits in range(10) for group in (16, 64)],
        ),
        (workload, "format", ["affine4_g32", "affine4_g128", [], ["mxfp4", "mxfp8"]]),
        (workload, "tokens", [0, 1, 2**30, 2**30 + 1, 1.5, {"min": 2}, [1, {"max": 4}]]),
        (workload, "weight", [0, 0.5, 1e9, 2e9, "heavy"]),
        (workload, "quantize_activations", [True, "auto", [False, True, "auto"], [], 2]),
        (workload, "scaling", ["dynamic"]),
        (workload, "fqns", ["mlp"]),
        (workload, "model", ["folder"]),
        (top, "budget", [0, 90, "90", "1h 30m", "10 minutes", "soon", "-5s"]),
        (top, "device", ["cpu", "cuda:1", "cuda:x", 1]),
        (top, "name", ["a b", "a/b", 7, ""]),
        (top, "seed", [-1, 0]),
        (top, "max_plans", [0, 1, "unlimited", "many"]),
        (top, "plugins", [[], {}]),
        (top, "x-anchors", [{"any": "thing"}]),
        (top, "$schema", ["schema.json"]),
    ],
)
def test_both_accept_the_same_values(
    place: Callable[..., Config], key: str, values: list[object]
) -> None:
    for value in values:
        config = place(**{key: value})
        result = read(config)
        assert VALIDATOR.is_valid(config) == (result.returncode == 0), (value, result.stderr)
