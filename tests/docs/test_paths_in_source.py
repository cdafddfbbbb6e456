"""The pages and the source files that comments, docstrings and messages name exist."""

import re
from functools import cache

import pytest
from manual_pages import ROOT

# A placeholder, such as FILE.py, is in capitals.
PATH = re.compile(r"(?<![\w/.-])(?:docs/[\w/-]+\.md|[a-z0-9_/]+\.py)\b")
SCRIPT_OF_AN_EXPORT = "score.py"


@cache
def real_paths():
    folders = ("docs", "dptrain", "scripts", "tests")
    return [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.*")]


def missing_paths(text):
    """The paths in `text` that no file's own path ends with."""
    named = [name for name in PATH.findall(text) if name != SCRIPT_OF_AN_EXPORT]
    return [name for name in named if not any(path.endswith(f"/{name}") for path in real_paths())]


@pytest.mark.parametrize("pattern", ["dptrain/**/*.py", "conf/**/*.yaml", "scripts/**/*.py"])
def test_every_path_that_is_named_exists(pattern):
    missing = [
        f"{file.relative_to(ROOT)} names {name}"
        for file in sorted(ROOT.glob(pattern))
        for name in missing_paths(file.read_text(encoding="utf-8"))
    ]
    assert not missing, "\n".join(missing)


def test_a_wrong_path_would_be_noticed():
    text = "See docs/tutorial.md, docs/gone.md, privacy/step.py and data/step.py, or set FILE.py:NAME."
    assert missing_paths(text) == ["docs/gone.md", "data/step.py"]
