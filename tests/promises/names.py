"""Today's public names outside C, as a list of words for each subject."""

import importlib
import inspect
import json
import re

import yaml
from release import ROOT, bqtune, rows

MODULES = "bqtune", "bqtune.models", "bqtune.training"
ROW_COMMANDS = {
    "bench": ["tuned.yaml", "--compare", "default,dequant,resident,roofline,host"],
    "compare": ["results.db", "results.db"],
    "devices": [],
    "shapes": ["model"],
}


def options():
    for command in re.findall(r"^  (\w+)  ", bqtune("help"), re.MULTILINE):
        yield (
            f"options of {command}",
            re.findall(r"(?:^ +|, )(-[\w-]+)", bqtune("help", command), re.M),
        )


def columns():
    for command, arguments in ROW_COMMANDS.items():
        yield f"columns of {command}", list(rows(command, *arguments)[0])


def words_in(schema):
    """The keys and choices of a JSON Schema."""
    if isinstance(schema, list):
        return set().union(*map(words_in, schema))
    if not isinstance(schema, dict):
        return set()
    own = {*schema.get("properties", ()), *map(str, schema.get("enum", ()))}
    return own | words_in(list(schema.values()))


def config_words():
    yield "config", words_in(json.loads((ROOT / "configs/schema.json").read_text()))
    yield "shipped configs", [path.stem for path in ROOT.glob("configs/*.yaml")]


def routes():
    """The daemon's own tests hold it to this file."""
    document = yaml.safe_load((ROOT / "docs/openapi.yaml").read_text())
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if method != "parameters":
                names = [each.get("name") for each in operation.get("parameters", [])]
                yield f"{method.upper()} {path}", {*filter(None, names)} | words_in(operation)
    yield "HTTP fields", words_in(document["components"])


def parameters(function):
    """One that can be passed by position is known by that too."""
    found = inspect.signature(function).parameters.values()
    return [
        each.name if each.kind == each.KEYWORD_ONLY else f"{place}:{each.name}"
        for place, each in enumerate(found)
    ]


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("bqtune")


def python_names():
    for module in map(importlib.import_module, MODULES):
        yield module.__name__, module.__all__
        for name in module.__all__:
            thing = getattr(module, name)
            if is_ours(thing):
                yield f"{module.__name__}.{name}", parameters(thing)
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else []:
                if is_ours(value) and inspect.isroutine(value) and not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", parameters(value)


def names():
    kinds = options, columns, config_words, routes, python_names
    return {subject: sorted(set(words)) for kind in kinds for subject, words in kind()}
