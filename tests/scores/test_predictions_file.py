"""The predictions file, which is formatted a block at a time."""

import csv
import io
import math

import pytest

from dptrain.inference.predictions import spreadsheet_cell, write_blocks
from dptrain.objectives.shared.prediction_columns import PredictionColumns

TEXTS = ["a,b", 'say "no"', "two\nlines", "back\r", "", " x ", "100%s", "=1+1", 7, math.nan]
NUMBERS = [0.1, 1e-7, -0.0, 1 / 3, 1e15, 123456789012.5, 2.0, -5.5, 1e300, 5e-324]


@pytest.mark.parametrize("kept", [slice(3), slice(1), slice(1, 2), slice(2, 3)])
def test_it_is_what_the_csv_module_would_write(tmp_path, kept):
    rows = [row[kept] for row in zip(TEXTS, NUMBERS, [math.inf, *NUMBERS[1:]], strict=True)]
    header = ["na,me", "p", "q"][kept]
    assert write_blocks(tmp_path / "a.csv", header, [PredictionColumns.of(rows)]) == len(rows)
    expected = io.StringIO(newline="")
    csv.writer(expected).writerows(map(spreadsheet_cell, row) for row in [header, *rows])
    assert (tmp_path / "a.csv").read_bytes() == expected.getvalue().encode()
