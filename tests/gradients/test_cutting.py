"""However a step is cut and padded, each unit gets the mean of its own rows, and the calls are few."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dptrain.data.rows import INPUT, TARGET, Ragged, Rows, Stored
from dptrain.data.texts.few_lengths import at_few_lengths
from dptrain.data.texts.sequences import NO_TARGET, padded_length
from dptrain.gradients.chunks import Chunks
from dptrain.gradients.cutting import Cutter
from dptrain.gradients.engine import ROW_SHARES
from dptrain.privacy.contribution import Dense
from dptrain.privacy.units import Units


def rows_of(lengths):
    """Every position of a row holds the row's number."""
    lengths = torch.as_tensor(lengths)
    column = Ragged(
        Stored(torch.arange(len(lengths)).repeat_interleave(lengths)), lengths.cumsum(0) - lengths, lengths
    )
    return Rows(
        {INPUT: column, TARGET: column}, lengths=lengths[:, None] if len(lengths.unique()) > 1 else None
    )


def one_step(rows, sizes, cutter, dimensions):
    """Each unit's gradient, where that of row r is 1 at coordinate r, and the shapes of the calls."""
    calls = []

    def engine(part):
        numbers = part[INPUT][:, :, 0]
        calls.append(part[INPUT].shape)
        shares = part.get(ROW_SHARES, torch.full(numbers.shape, 1 / numbers.shape[1]))
        return [Dense(torch.zeros(len(numbers), dimensions).scatter_add_(1, numbers % dimensions, shares))]

    users = torch.arange(len(sizes)).repeat_interleave(torch.as_tensor(sizes))
    units = Units(len(rows), users, None).rows(torch.arange(len(sizes)), None)
    found = [
        gradient.dense()
        for (gradient,) in Chunks(rows, engine, [torch.zeros(dimensions)], cutter)(units, None)
    ]
    return torch.cat(found), calls


@given(
    st.lists(st.lists(st.sampled_from([1, 1, 1, 1, 2, 9]), min_size=1, max_size=14), min_size=1, max_size=12),
    st.builds(
        Cutter,
        size=st.sampled_from([1, 3, 10, 256]),
        at_length=st.sampled_from([None, 1]),
        slack=st.sampled_from([0, 0.25]),
        uneven=st.booleans(),
        users_limit=st.sampled_from([None, lambda lengths: 4, lambda lengths: 99]),
        gradient_bytes=st.sampled_from([1, 40 << 20]),
    ),
    st.booleans(),
)
def test_each_unit_comes_once_with_the_mean_of_its_own_rows(people, cutter, one_length):
    sizes = [len(lengths) for lengths in people]
    rows = rows_of([1 if one_length else length for lengths in people for length in lengths])
    found, _ = one_step(rows, sizes, cutter, len(rows))
    expected = torch.block_diag(*(torch.full((1, size), 1 / size) for size in sizes))
    torch.testing.assert_close(found[(found > 0).float().argmax(1).argsort()], expected)


def test_people_with_thirty_numbers_of_rows_make_ten_calls():
    sizes = list(range(1, 31)) * 3
    _, calls = one_step(rows_of([1] * sum(sizes)), sizes, Cutter(4096, uneven=True), 1)
    assert [shape[1] for shape in calls] == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]


def test_texts_of_any_lengths_make_twelve_calls_with_people_or_without():
    lengths = np.random.default_rng(0).lognormal(4, 1.2, 1000).clip(1, 1023).astype(int)
    rows = at_few_lengths(rows_of([padded_length(int(length), 1023) for length in lengths]), most=1023)
    for sizes in ([1] * 1000, [1, 2, 3, 4, 10] * 50):
        cutter = Cutter(4096, at_length=16, uneven=len(sizes) < 1000)
        assert len(one_step(rows, sizes, cutter, 1)[1]) == 12


@pytest.mark.parametrize("gradient_bytes", [1, 40 << 20])
def test_no_call_passes_the_size_and_few_gradients_are_written_out(gradient_bytes):
    lengths = np.random.default_rng(0).choice([4, 8, 16], 400)
    cutter = Cutter(32, at_length=4, uneven=True, gradient_bytes=gradient_bytes)
    _, calls = one_step(rows_of(lengths), [4] * 100, cutter, 1)
    assert max(shape.numel() for shape in calls) <= 32 * 4
    assert (max(shape[0] for shape in calls if shape[1] == 1) <= 3) == (gradient_bytes > 1)


def test_further_padding_depends_on_the_row_alone_and_has_no_target():
    rows = at_few_lengths(rows_of([8, 16, 24, 40, 72, 104, 120]), most=120)
    assert rows.lengths.flatten().tolist() == [16, 16, 32, 48, 96, 120, 120]
    batch = rows.take(torch.tensor([6, 5]))
    assert batch[TARGET].tolist() == [[6] * 120, [5] * 104 + [NO_TARGET] * 16]
    assert batch[INPUT].tolist() == [[6] * 120, [5] * 104 + [0] * 16]


def test_for_a_users_code_the_chunk_size_has_no_say_in_how_a_unit_is_divided():
    """It is halved when memory runs out, which one unit can bring about."""
    for size in (512, 256, 128, 4):
        cutter = Cutter(size, uneven=True, users_limit=lambda lengths: 8)
        _, calls = one_step(rows_of([1] * 23), [5, 7, 11], cutter, 1)
        assert sorted(shape[1] for shape in calls) == [3, 5, 7, 8]
