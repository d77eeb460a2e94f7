"""The manual's pages, as GitHub reads them: their examples, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@dataclass(frozen=True)
class Example:
    place: str
    language: str
    text: str


def _tokens(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page: Path) -> list[Example]:
    """A fence with no language, or with `text`, shows output."""
    return [
        Example(f"{page.name}:{token.map[0] + 1}", token.info, token.content)
        for token in _tokens(page)
        if token.type == "fence" and token.map and token.info not in ("", "text")
    ]


def links(page: Path) -> list[str]:
    spans = [span for token in _tokens(page) for span in token.children or []]
    return [str(span.attrs[key]) for span in spans for key in ("href", "src") if key in span.attrs]


def anchors(page: Path) -> set[str]:
    tokens = _tokens(page)
    counts: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(span.content for span in tokens[index + 1].children or [])
            counts[re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")] += 1
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}
