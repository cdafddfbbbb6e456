"""Every finding about cells and rows can be hashed and put into words."""

import dataclasses
import typing
from pathlib import Path

import pytest

from dptrain.config.typed_settings import Setting
from dptrain.findings import Caveat, Finding, Objection, Remark, about_cells, about_rows
from dptrain.reports.wording import saved_words, words

KINDS = [
    kind
    for module in (about_cells, about_rows)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Finding) and kind.__module__ == module.__name__
]
TEXT = "number"  # which also serves as the kind of a column
COUNT = 987
EXAMPLES = {
    str: TEXT,
    str | None: TEXT,
    tuple[str, ...]: (TEXT,),
    int: COUNT,
    float: 0.5,
    bool: True,
    Path: Path("a.csv"),
    Path | None: None,
    Setting | None: Setting("dataset.classes", ("a", "b")),
    Remark: about_cells.ScalesReused(),
}


def example(kind):
    if kind in EXAMPLES:
        return EXAMPLES[kind]
    types = typing.get_type_hints(kind)
    return kind(*(example(types[field.name]) for field in dataclasses.fields(kind)))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_finding_has_one_or_two_lines_and_saves_nothing_of_the_rows(kind):
    finding = example(kind)
    assert hash(finding) == hash(example(kind))
    assert 1 <= len(words(finding).splitlines()) <= 2 and "{" not in words(finding)
    if isinstance(finding, Objection):
        assert finding.fault
    if isinstance(finding, Caveat):
        assert TEXT not in saved_words(finding) and str(COUNT) not in saved_words(finding)
