"""The declarations in bqtune.native, against the C headers."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest

from bqtune import native

INCLUDE = Path(__file__).parents[2] / "kernels" / "include"
HEADERS = [*INCLUDE.glob("*.h"), *INCLUDE.glob("../private/*.h"), INCLUDE / "../torch/exports.h"]
STRUCTS = [
    each
    for name, each in vars(native).items()
    if name.startswith("bq_") and issubclass(each, ctypes.Structure)
]
ENUMERATIONS = {
    "BQ_FORMAT_": native.FORMATS,
    "BQ_DTYPE_": native.DTYPES,
    "BQ_SCALE_": native.SCALE_TYPES,
    "BQ_FIELD_": native.FIELD_TYPES,
    "BQ_SOURCE_": native.SOURCES,
    "BQ_BACKWARD_": native.BACKWARDS,
    "BQ_STORAGE_": native.STORAGES,
}
C_SCALARS = {
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "int": ctypes.c_int,
    "int64_t": ctypes.c_int64,
    "size_t": ctypes.c_size_t,
    "bq_stream": ctypes.c_void_p,
    "bq_format": ctypes.c_int,
    "bq_scale_rule": ctypes.c_int,
    "bq_status": native.bq_status,
    "void": None,
}


def assert_in_c(claims):
    source = [f'#include "{header}"' for header in HEADERS]
    source += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", "-I", INCLUDE, "-xc", "-"]
    result = subprocess.run(command, input="\n".join(source), text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("struct", STRUCTS)
def test_struct_is_the_start_of_the_c_struct(struct):
    name = struct.__name__
    claims = [f"sizeof({name}) >= {ctypes.sizeof(struct)}"]
    if struct is native.bq_problem:
        claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
    for member, kind in struct._fields_[: 1 if struct is native.bq_problem else None]:
        field, value = getattr(struct, member), f"(({name} *)0)->{member}"
        claims += [
            f"offsetof({name}, {member}) == {field.offset}",
            f"sizeof({value}) == {field.size}",
            f"_Generic({value}, float: 1, default: 0) == {int(kind is ctypes.c_float)}",
        ]
    assert_in_c(claims)


def test_enumerations_have_their_c_values():
    tables = [*ENUMERATIONS.items(), ("BQ_SCALE_", native.SCALE_RULES)]
    claims = [
        f"{prefix}{name.upper()} == {i}" for prefix, names in tables for i, name in enumerate(names)
    ]
    claims += [f"BQ_ERR_{name.upper()} == {i}" for i, name in enumerate(native.STATUSES) if i]
    assert_in_c(claims)


def matches(declaration, kind):
    words = declaration.replace("const ", "").replace("*", " * ").split()
    if "*" not in declaration and "[" not in declaration:
        return C_SCALARS[words[0]] is kind
    if kind in (ctypes.c_void_p, ctypes.c_char_p):
        return words.count("*") == 1 and (words[0] == "char") == (kind is ctypes.c_char_p)
    if words.count("*") == 2:
        return kind._type_ is ctypes.c_void_p or matches(f"{words[0]} *", kind._type_)
    return kind._type_ is (C_SCALARS.get(words[0]) or getattr(native, words[0]))


def test_functions_have_their_c_signatures():
    text = "".join(header.read_text() for header in HEADERS)
    functions = native.RUNTIME_FUNCTIONS | native.CHECKPOINT_FUNCTIONS | native.OPERATOR_FUNCTIONS
    for name, kinds in functions.items():
        result, parameters = re.search(rf"BQ_API ([\w *]+)\b{name}\(([^)]*)\);", text).groups()
        declarations = [result, *(each for each in parameters.split(",") if each != "void")]
        for declaration, kind in zip(declarations, kinds, strict=True):
            assert matches(declaration, kind), f"{name}: {declaration} is not {kind}"
