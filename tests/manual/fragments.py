"""Runs a page's fragments of C, within the program that has a place, @1@ and so on, for each."""

import re
from pathlib import Path

from desk import HERE, Desk, ExampleError
from pages import Example


def _checks(headers: Path) -> str:
    """Fragments leave out the handling of errors, so a macro adds it to each call."""
    declarations = "".join(header.read_text() for header in sorted(headers.glob("*.h")))
    return "".join(
        f"#define {name}(...) must({name}(__VA_ARGS__), __FILE__, __LINE__)\n"
        for name in re.findall(r"^BQ_API bq_status\s(\w+)\(", declarations, re.MULTILINE)
    )


def run_fragments(desk: Desk, template: Path, fragments: list[Example]) -> None:
    source = template.read_text() if template.exists() else ""
    places = sorted(map(int, re.findall(r"@(\d+)@", source)))
    if places != list(range(1, len(fragments) + 1)):
        raise ExampleError(f"{template} needs a place for each of {len(fragments)} fragments")
    if not fragments:
        return
    for number, fragment in enumerate(fragments, 1):
        page, line = fragment.place.split(":")
        name = f"fragment_{number}.h"
        (desk.folder / name).write_text(f'#line {int(line) + 1} "{page}"\n{fragment.text}')
        source = source.replace(f"@{number}@", f'#include "{name}"')
    (desk.folder / "checks.h").write_text(_checks(desk.prefix / "include"))
    (desk.folder / "fragments.c").write_text(source)
    desk.shell(
        f"cc -std=c11 -Werror=all -I. -I'{HERE}/programs' fragments.c -o fragments"
        " $(pkg-config --cflags --libs bq_checkpoint)\n./fragments"
    )
