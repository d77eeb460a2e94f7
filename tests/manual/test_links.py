from urllib.parse import unquote, urlsplit

import pytest
from pages import PAGES, ROOT, anchors, links


def broken_links(page):
    def holds(link):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        return parts.scheme or (
            target.exists() and (not parts.fragment or unquote(parts.fragment) in anchors(target))
        )

    return [link for link in links(page) if not holds(link)]


@pytest.mark.parametrize("page", sorted({*PAGES, *ROOT.glob("*.md")}), ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {ROOT / link for link in links(PAGES[0])} == set()


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# `cuda_rows.1` and C\n# Twice\n# Twice\n```sh\n# Comment\n```\n"
        "[a](#cuda_rows1-and-c) [b](a.md#twice-1) [c](https://example.org/#x) ![d](gone.png)\n\n"
        "| head |\n|---|\n| [e](#comment) [f](a.md#twice-2) [g](b.md) `[h](code.md)` |\n"
    )
    assert broken_links(page) == ["gone.png", "#comment", "a.md#twice-2", "b.md"]
