"""Each quick way through a large table gives just what the general one does.

One person's row can decide which of the two is taken. If they differed, that row would change the others.
"""

import random
import re

import numpy as np
import pyarrow as pa
import pytest
from table_grids import grid_of, texts

from dptrain.data import people, split
from dptrain.data.records import split_keys
from dptrain.errors import DptrainError
from dptrain.formats import plain_records, text_lines
from dptrain.formats.grid import Cells

PLAIN_CELLS = [
    "1.5",
    "a b",
    "",
    " é ",
    '"q"',
    '""',
    '"a ""b"""',
    "5'11\"",
    "\0",
    "NA",
    "\\",
    "\x0c",
    "\u2028",
]
ODD_CELLS = ['"a,b;c\td"', ' "q"', '"q" ', '"open', '"two\nlines"', "a\rb", ",", "\t", '\ufeff"q"', "\udce9"]


def random_file(rng):
    separator = rng.choice(",;\t|")
    ending = rng.choice(["", separator])
    lines = [*rng.choice([[], ["A title", ""]]), separator.join(["x", "z", "y"]) + rng.choice(["", ending])]
    for row in range(30):
        cells = [rng.choice(ODD_CELLS if rng.random() < 0.015 else PLAIN_CELLS) for _ in range(2)]
        lines.append(separator.join([*cells, str(row)]) + ending)
        if rng.random() < 0.04:
            lines.append(rng.choice(["", "", " ", separator * 2, "\x0c" + separator * 2 + ending]))
    line_break = rng.choice(["\n", "\r\n", "\r"])
    return (line_break.join(lines) + rng.choice(["", line_break])).encode(errors="surrogateescape")


def outcome(path):
    try:
        grid = grid_of(path)
    except DptrainError as error:
        return str(error)
    return texts(grid), grid.lines.tolist(), grid.findings


def test_pyarrow_splits_lines_as_the_csv_module_does(monkeypatch, tmp_path):
    rng = random.Random(0)
    quick = plain_records.read
    taken = []

    def watched(*arguments):
        taken.append(quick(*arguments))
        return taken[-1]

    path = tmp_path / "a.csv"
    for _ in range(300):
        monkeypatch.setattr(text_lines, "_BLOCK", rng.choice([1, 60, 10_000]))
        path.write_bytes(random_file(rng))
        monkeypatch.setattr(plain_records, "read", lambda *arguments: None)
        expected = outcome(path)
        monkeypatch.setattr(plain_records, "read", watched)
        assert outcome(path) == expected, path.read_bytes()
    assert 100 < sum(result is not None for result in taken) < 280


def random_texts(pieces):
    rng = random.Random(0)
    return ["".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(20_000)]


def test_decimals_and_codes_have_the_forms_that_any_text_has():
    pieces = ["-", ".", "0", "00", "7", "12", "2024", "98765432109", "P", "jan", "e", "_", "É", ",", "T"]
    cells = Cells.of(pa.chunked_array([random_texts(pieces)], pa.large_string()))
    np.testing.assert_array_equal(split_keys._forms(cells), split_keys._any_forms(cells))


@pytest.mark.parametrize("together", [1, 4, 40])
def test_copies_are_numbered_alike_one_by_one_and_all_at_once(together):
    copies = np.random.default_rng(0).geometric(0.1, 500).astype("<u8")
    for rows in (copies, copies[:3], np.unique(copies)):
        keys = rows // 2 << 8
        one_by_one = [(key.tobytes(), copy.tobytes()) for key, copy in zip(keys, rows, strict=True)]
        at_once = split._numbered_arrays(split.KeyArrays(keys, rows), together)
        assert list(at_once) == list(split._numbered_copies(one_by_one, together))


def test_a_plain_id_has_the_form_that_any_id_has(monkeypatch):
    ids = random_texts(["-", ".", "0", "1", "123", "4567", "P", "b", "E", "_", "'", "ß", "9" * 20])
    quick = list(map(people.canonical_id, ids))
    monkeypatch.setattr(people, "_PLAIN", re.compile("(?!)"))
    assert quick == list(map(people.canonical_id, ids))


def test_people_are_numbered_as_they_first_come():
    ids = people.RowIds(Cells(pa.array(list("abcd"), pa.large_string()), np.array([3, 1, 3, 0, 1, 2])))
    for each in (ids, list(ids)):
        assert people.person_numbers(each).tolist() == [0, 1, 0, 2, 1, 3]
        assert people.person_numbers(each, np.array([5, 1, 2, 4])).tolist() == [0, 1, 2, 1]
        assert people.person_numbers(each, np.zeros(0, int)).tolist() == []
