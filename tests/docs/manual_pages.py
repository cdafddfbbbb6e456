"""The manual's pages, parsed as Markdown."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md")),
]


@dataclass
class Block:
    language: str  # empty for a block that is indented or has no label
    code: str
    output: str | None = None  # the `text` block that follows it


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8"))


def blocks(page):
    found = []
    for token in tokens(page):
        if token.type not in ("fence", "code_block"):
            continue
        if token.info == "text" and found and found[-1].output is None:
            found[-1].output = token.content
        else:
            found.append(Block(token.info, token.content))
    return found


def spans(page):
    """The pieces of the page's running text, headings and tables."""
    return [child for token in tokens(page) if token.type == "inline" for child in token.children]


def links(page):
    addresses = [span.attrs.get("href") or span.attrs.get("src") for span in spans(page)]
    return [address for address in addresses if address]


def anchors(page):
    """The names that GitHub gives the page's headings."""
    parsed = tokens(page)
    headings = [parsed[at + 1].content for at, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
