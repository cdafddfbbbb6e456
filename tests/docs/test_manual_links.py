"""What the manual points to exists: pages, headings, settings and scripts."""

import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
import yaml
from manual_pages import PAGES, ROOT, anchors, links, spans


def resolved(page, path):
    """The path of a link on `page`, from the repository's root."""
    return Path(os.path.normpath(Path(page).parent / path)).as_posix() if path else page


@cache
def keys_by_group():
    keys = defaultdict(set)
    for path in (ROOT / "conf").glob("*/*.yaml"):
        keys[path.parent.name].update(yaml.safe_load(path.read_text()))
    common = yaml.safe_load((ROOT / "conf/config.yaml").read_text())
    return {**keys, "privacy": set(common["privacy"]), "train": set(common["train"])}


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_and_anchor_resolves(page):
    for link in links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = resolved(page, path)
            assert (ROOT / target).exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_index_lists_every_page():
    index = "docs/README.md"
    listed = {resolved(index, link.partition("#")[0]) for link in links(index)}
    assert {page for page in PAGES if page.startswith("docs/")} - listed <= {index}


@pytest.mark.parametrize("page", PAGES)
def test_the_overrides_and_scripts_in_running_text_exist(page):
    groups = keys_by_group()
    for code in (span.content for span in spans(page) if span.type == "code_inline"):
        for group, key in re.findall(r"(?<![\w./])(\w+)\.(\w+)=", code):
            assert group not in groups or key in groups[group], code
        for script in re.findall(r"scripts/[\w/]+\.py", code):
            assert (ROOT / script).is_file(), code


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/concepts/reading-the-code.md"])
def test_the_source_files_and_packages_that_a_page_names_exist(page):
    named = [span.content for span in spans(page) if span.type == "code_inline"]
    paths = [name for name in named if re.fullmatch(r"[\w/]+/(\w+\.py)?", name) and name != "meta/"]
    assert paths
    assert [
        path for path in paths if not (ROOT / path).exists() and not (ROOT / "dptrain" / path).exists()
    ] == []
