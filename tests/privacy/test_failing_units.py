"""A unit that fails adds zero, and every other unit is handed to the mechanism exactly once."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dptrain.data.rows import FetchedRows, Ragged, Rows, Stored
from dptrain.errors import RunError
from dptrain.gradients.chunks import Chunks
from dptrain.gradients.cutting import Cutter
from dptrain.gradients.failures import Failures
from dptrain.privacy.contribution import Dense

UNITS = 12


def rows_of(lengths):
    """Every position of a row holds the row's number."""
    lengths = torch.tensor(lengths)
    numbers = torch.arange(len(lengths)).repeat_interleave(lengths)
    column = Ragged(Stored(numbers), lengths.cumsum(0) - lengths, lengths)
    return Rows({"input": column}, lengths=lengths[:, None])


@given(
    st.lists(st.integers(1, 3), min_size=2 * UNITS, max_size=2 * UNITS),
    st.sets(st.integers(0, 2 * UNITS - 1), max_size=4),
    st.integers(1, 30) | st.just(300),
    st.booleans(),
)
def test_only_the_units_that_fail_are_missing(lengths, bad_rows, chunk_size, uneven):
    def engine(part):
        numbers = part["input"][:, :, 0]
        if bad_rows & set(numbers.flatten().tolist()):
            raise ValueError("a bad row")
        return [Dense(torch.eye(UNITS)[numbers // 2].mean(1))]

    chunks = Chunks(rows_of(lengths), engine, [torch.zeros(UNITS)], Cutter(chunk_size, uneven=uneven))
    found = [gradient.dense() for (gradient,) in chunks([torch.arange(2 * UNITS).view(UNITS, 2)], None)]
    expected = [float(not bad_rows & {2 * unit, 2 * unit + 1}) for unit in range(UNITS)]
    assert torch.cat(found).sum(0).tolist() == pytest.approx(expected)
    assert len(torch.cat(found)) == sum(expected)


def test_one_unit_with_many_rows_that_cannot_be_fetched_does_not_stop_the_run():
    def fetch(rows):
        return [OSError("the file is gone") if row < 40 else {"input": np.ones(1)} for row in rows]

    failures = Failures()
    rows = FetchedRows({}, fetch=fetch, count=80).tolerating(failures)
    engine = lambda part: [Dense(part["input"].mean(1))]  # noqa: E731
    chunks = Chunks(rows, engine, [torch.zeros(1)], Cutter(100), failures=failures)
    for _ in range(30):
        assert [
            gradient.dense().tolist() for (gradient,) in chunks([torch.arange(80).view(2, 40)], None)
        ] == [[[1.0]]]
    with pytest.raises(RunError, match="most units now fail"):
        list(chunks([torch.arange(40)[:, None]], None))


def test_a_random_row_is_not_drawn_again_when_another_unit_fails():
    fetched = []

    def fetch(rows):
        fetched.extend(rows)
        return [{"input": np.array([float(row)])} for row in rows]

    def engine(part):
        if (part["input"] == 3).any():
            raise ValueError("a bad row")
        return [Dense(part["input"].mean(1))]

    chunks = Chunks(FetchedRows({}, fetch=fetch, count=8), engine, [torch.zeros(1)], Cutter(100))
    assert len(list(chunks([torch.arange(8)[:, None]], None))) == 7
    assert fetched == list(range(8))
