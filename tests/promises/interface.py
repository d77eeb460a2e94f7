"""Writes today's C interface as static assertions, which a later release must compile and link."""

import json
import re
from pathlib import Path

from release import HEADERS, compile_c, run

# Only libbq allocates these, or their version says how much of them there is.
GROWING = {"bq_array", "bq_module", "bq_scheme", "bq_plugin"}

START = """/* Written by record.py. Later releases must compile and link this. */
{includes}
#define HOLDS(claim) _Static_assert(claim, #claim)
#define HAS_TYPE(thing, ...) __builtin_types_compatible_p(__typeof__(thing), __VA_ARGS__)
#define FUNCTION(name, ...) \\
    HOLDS(HAS_TYPE(name, __VA_ARGS__)); __typeof__(name) *linked_##name = name
#define MEMBER(type, name, offset, ...) \\
    HOLDS(offsetof(type, name) == (offset) && HAS_TYPE(((type *)0)->name, __VA_ARGS__))

"""


def type_of(node):
    return node["type"]["qualType"].replace("_Bool", "bool")


def children(node, kind):
    return [child for child in node.get("inner", []) if child["kind"] == kind]


def struct_claims(node):
    name, members = node["name"], children(node, "FieldDecl")
    names = [member["name"] for member in members]
    grows = name in GROWING or (names[0] == "size" and "reserved" not in names)
    yield f"HOLDS(sizeof({name}) {'>=' if grows else '=='} %lld);", f"sizeof({name})"
    for member in members:
        if member["name"] != "reserved":
            place = f"{name}, {member['name']}"
            yield f"MEMBER({place}, %lld, {type_of(member)});", f"offsetof({place})"


def claims(declarations):
    """Each is a line's format, and the expression whose value goes into it."""
    for node in declarations:
        for constant in children(node, "EnumConstantDecl"):
            if constant["name"].startswith("BQ_"):
                yield f"HOLDS({constant['name']} == %lld);", constant["name"]
        if not node.get("name", "").startswith("bq_"):
            continue
        if node["kind"] == "FunctionDecl":
            yield f"FUNCTION({node['name']}, {type_of(node)});", "0"
        elif node["kind"] == "RecordDecl" and node.get("completeDefinition"):
            yield from struct_claims(node)


def interface():
    headers = sorted(HEADERS.glob("*.h"))
    includes = "".join(f"#include <{header.name}>\n" for header in headers)
    parse = "clang", "-xc", "-std=c11", "-fsyntax-only", "-Xclang", "-ast-dump=json"
    found = list(claims(json.loads(run(*parse, "-I", HEADERS, "-", input=includes))["inner"]))
    found.append(("HOLDS(BQ_JSON_BYTES == %lld);", "BQ_JSON_BYTES"))
    prints = "".join(f'printf("{line}\\n", (long long)({value}));' for line, value in found)
    Path("probe.c").write_text(f"#include <stdio.h>\n{includes}int main(void) {{ {prints} }}")
    compile_c("-Wno-format-extra-args", "probe.c", "-o", "probe")

    text = "".join(header.read_text() for header in headers)
    macros = sorted({*re.findall(r"^#define (BQ_\w+)(?<!_H)\b", text, re.MULTILINE)})
    missing = " || ".join(f"!defined({macro})" for macro in macros)
    end = f"\n#if {missing}\n#error a macro is missing\n#endif\n"
    return START.format(includes=includes) + run("./probe") + end
