"""Every relative link in the repository's Markdown leads to a file, and to a heading in it."""

import re
import subprocess
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from rig.command import ROOT


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def links_in(page):
    for token in tokens_of(page):
        for child in token.children or ():
            if child.type in ("link_open", "image"):
                yield child.attrGet("href" if child.type == "link_open" else "src")


def anchors_in(page):
    """As GitHub makes them. A heading that comes again gets a number."""
    tokens, seen = tokens_of(page), Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            parts = (part for part in heading.children if part.type in ("text", "code_inline"))
            title = "".join(part.content for part in parts)
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links_in(page):
    for link in links_in(page):
        scheme, _host, path, _query, anchor = urlsplit(link)
        if scheme:
            continue
        target = (page.parent / unquote(path)).resolve() if path else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and unquote(anchor) not in anchors_in(target)
        ):
            yield link


def test_every_relative_link_resolves():
    names = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).splitlines()
    assert "README.md" in names
    assert [f"{name}: {link}" for name in names for link in broken_links_in(ROOT / name)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# `trim`, and more\n# Twice\n# Twice\n```\n# Code\n```\n")
    (tmp_path / "page.md").write_text(
        "# Here\n"
        "[a](other.md#trim-and-more) [b](other.md#twice-1) [c](#here) [d](https://example.org/x)\n"
        "`[e](code.md)` [f](gone.md) [g\nh](other.md#code) ![i](gone.png)\n\n"
        "| j |\n|---|\n| [k](#there) |\n"
    )
    broken = ["gone.md", "other.md#code", "gone.png", "#there"]
    assert list(broken_links_in(tmp_path / "page.md")) == broken
