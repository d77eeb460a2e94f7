"""What a module's `forward` does with some of its layers, from its source.

Layers may share one product only if nothing writes to their input between their calls. PyTorch
counts no writes under inference_mode or torch.compile, so the source has to show that. Whatever
this does not understand counts against sharing.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_REORDERING = (
    *(ast.For, ast.While, ast.With, ast.Lambda, ast.FunctionDef),
    *(ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp),
)
_SIZES = {"shape", "size", "dim", "dtype", "device"}
_ELEMENTWISE = {"act_fn", "act", "activation", "activation_fn", "silu", "gelu", "relu"}


@dataclass(frozen=True)
class Use:
    """Of layers that may share a product. The results of the `strided` ones need no copy."""

    strided: frozenset[str] = frozenset()


def _own_attribute(node: ast.AST) -> str | None:
    """The `name` of `self.name`."""
    match node:
        case ast.Attribute(ast.Name("self"), name):
            return name
    return None


def _calls(tree: ast.AST, layers: tuple[str, ...]) -> list[ast.Call]:
    nodes = ast.walk(tree)
    return [n for n in nodes if isinstance(n, ast.Call) and _own_attribute(n.func) in layers]


def _end(node: Any) -> tuple[int, int]:
    """An expression has been evaluated by where it ends."""
    return node.end_lineno, node.end_col_offset


def _aliases(tree: ast.AST, name: str) -> Iterator[tuple[str, ast.AST]]:
    """As `states` in `states = memory if is_cross_attention else name`, with that use of `name`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            value = node.value
            for each in [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]:
                if isinstance(each, ast.Name) and each.id == name:
                    yield target.id, each


def _values_read(tree: ast.AST) -> set[ast.Name]:
    """The uses of variables, but for those that only ask a size."""
    nodes = list(ast.walk(tree))
    sized = {n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _SIZES}
    return {n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)} - sized


def _overlapping(tree: ast.AST, inputs: set[str], first: ast.Call) -> set[str]:
    """The variables that an assignment before the first call may have left on the same memory."""
    links = [
        {n.id for n in _values_read(node.value)} - {"self", "torch"} | targets
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        and _end(node) < _end(first)
        and (targets := {n.id for t in node.targets for n in ast.walk(t) if type(n) is ast.Name})
    ]
    for _ in links:
        inputs = inputs.union(*(each for each in links if each & inputs))
    return inputs - {"self"}


def _may_write(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(
            ast.Attribute(attr="is_updated")
        ):  # a dictionary in Transformers' caches
            return False
        case ast.AugAssign() | ast.Subscript(ctx=ast.Store()) | ast.keyword("out" | "inplace"):
            return True
        case ast.Attribute(attr=name):
            return name.endswith("_") or name == "data"
    return False


def _share_an_input(tree: ast.AST, calls: list[ast.Call]) -> bool:
    """And between the calls, nothing is written in place, and no one else is given that input."""
    given = [call.args[0] if len(call.args) == 1 else call for call in calls]
    names = [each.id for each in given if isinstance(each, ast.Name)]
    if len(names) < len(calls):
        return False
    aliases = dict(_aliases(tree, names[0]))
    inputs, nodes = {names[0], *aliases}, list(ast.walk(tree))
    overlapping = _overlapping(tree, inputs, calls[0])
    escapes = {n for n in _values_read(tree) if n.id in overlapping} - {*given, *aliases.values()}
    between = (
        n for n in nodes if hasattr(n, "lineno") and _end(calls[0]) < _end(n) < _end(calls[-1])
    )
    return inputs >= set(names) and not any(n in escapes or _may_write(n) for n in between)


def _shapes_of_heads(tree: ast.AST) -> Iterator[str]:
    """As in `shape = (*leading, -1, head_dim)`, which splits the last dimension alone."""
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], ast.Tuple([ast.Starred(), ast.UnaryOp(), _])):
                yield name


def _indifferent(tree: ast.AST) -> Iterator[ast.AST]:
    """What goes straight into an elementwise operation, or is cut into heads and transposed."""
    shapes = set(_shapes_of_heads(tree))
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(left, ast.Mult(), right):
                yield from (left, right)
            case ast.Call(ast.Attribute(attr=name), [argument]) if name in _ELEMENTWISE:
                yield argument
            case ast.Attribute(
                ast.Call(ast.Attribute(result, "view"), [ast.Name(shape)]), "transpose"
            ) if shape in shapes:
                yield result


@functools.cache
def shared_use(forward: Any, layers: tuple[str, ...]) -> Use | None:
    """None unless `forward` gives all these layers one input, and leaves that as it is."""
    try:
        code = inspect.unwrap(forward, stop=lambda f: set(layers) & set(f.__code__.co_names))
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(code.__code__))).body
    except (AttributeError, OSError, SyntaxError, TypeError):
        return None
    calls = sorted(_calls(tree, layers), key=_end)
    called = {_own_attribute(call.func) for call in calls}
    reordered = any(
        isinstance(node, _REORDERING) and node is not tree and _calls(node, layers)
        for node in ast.walk(tree)
    )
    if called != set(layers) or reordered or not _share_an_input(tree, calls):
        return None
    particular = {_own_attribute(call.func) for call in set(calls) - set(_indifferent(tree))}
    return Use(frozenset(layers) - particular)
