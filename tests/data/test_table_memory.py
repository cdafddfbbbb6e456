"""A table that is too large for memory is read as a small one is, a block and a column at a time."""

import gc
import os
import random
import tempfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from own_data import read, settings, statistics

from dptrain.data import on_disk, split
from dptrain.data.estimates import row_blocks, scales
from dptrain.data.records import split_keys
from dptrain.formats import cells as cells_module
from dptrain.formats import parquet, shelf, text_lines
from dptrain.formats.cells import Cells
from dptrain.formats.distinct import distinct_numbers, distinct_texts
from dptrain.formats.shelf import Shelved
from dptrain.privacy import tally
from dptrain.privacy.statistics import PublicFacts
from dptrain.tables import dates, numerals


def as_if_large(monkeypatch, block):
    """Everything goes to disk, and is worked on in blocks of about that size."""
    monkeypatch.setattr(shelf, "IN_MEMORY", 0)
    monkeypatch.setattr(shelf, "_SMALLEST_ON_DISK", 64)
    monkeypatch.setattr(on_disk, "IN_MEMORY", 0)
    monkeypatch.setattr(cells_module, "BLOCK", block)
    monkeypatch.setattr(split, "_KEYS_AT_ONCE", block)
    monkeypatch.setattr(tally, "_AT_ONCE", block)
    monkeypatch.setattr(row_blocks, "CELLS_AT_ONCE", 8 * block)
    monkeypatch.setattr(parquet, "_CELLS_AT_ONCE", 8 * block)
    monkeypatch.setattr(text_lines, "_BLOCK", 64 * block)


def visits(rows):
    rng = np.random.default_rng(0)
    ward = rng.integers(2, 14, rows)
    weight = [f"{value:.2f} kg" for value in rng.normal(70, 9, rows)]
    weight[-3:] = ["not done", "<40 kg", "heavy"]
    return pa.table(
        {
            "person": [f"P{number}" for number in rng.integers(0, rows // 2, rows)],
            "lab": pa.array(rng.lognormal(0, 2, rows), mask=rng.random(rows) < 0.1),
            "dose": np.append(rng.normal(50, 9, rows - 1), -999).astype(np.float32),
            "ward": ward,
            "weight": weight,
            "seen": np.datetime64("2020-01-01T00:00:00") + rng.integers(0, 10**8, rows),
            "town": rng.choice(["Bern", " bern", "Zürich", "NA"], rows),
            "y": (rng.random(rows) < 0.1 + 0.8 * (ward % 3 == 0)).astype(int),
        }
    )


def all_that_is_read(config):
    source = read(config)
    encoding = source.fit(statistics(0.5))
    sides = source.encode(encoding)
    tensors = [tensor for side in sides for tensor in side.take(torch.arange(len(side))).values()]
    return source.findings, encoding, sides[1].origin.rows.tolist(), tensors, sides[0]


@pytest.mark.parametrize(
    ("name", "write", "keys"),
    [
        ("a.parquet", pq.write_table, {"user": "person"}),
        ("a.csv", pyarrow.csv.write_csv, {"user": "row", "drop": ["person"], "header": True}),
    ],
)
def test_blocks_and_the_disk_change_nothing(monkeypatch, tmp_path, name, write, keys):
    write(visits(1500), tmp_path / name)
    config = settings("table", tmp_path / name, label="y", **keys)
    findings, encoding, test_rows, tensors, _ = all_that_is_read(config)
    as_if_large(monkeypatch, block=400)
    findings_now, encoding_now, test_rows_now, tensors_now, train = all_that_is_read(config)
    assert isinstance(train.inputs.slots, on_disk.OnDisk)
    assert (findings_now, test_rows_now) == (findings, test_rows)
    assert any("codes" in column for column in encoding.table.columns)
    for now, before in zip(encoding_now.table.columns, encoding.table.columns, strict=True):
        assert now.keys() == before.keys()
        assert all(now[key] == pytest.approx(before[key]) for key in before)
    torch.testing.assert_close(tensors_now, tensors)


def test_the_memory_does_not_grow_with_the_width(monkeypatch, tmp_path):
    rows = 40_000
    rng = np.random.default_rng(0)
    as_if_large(monkeypatch, block=10_000)
    monkeypatch.setattr(row_blocks, "CELLS_AT_ONCE", 40_000)
    monkeypatch.setattr(scales, "_windows", scales._windows.__wrapped__)  # whose cache has a size of its own

    def peak(width, rows=rows):
        columns = {f"x{at}": rng.normal(0, 9, rows) for at in range(width)}
        pq.write_table(pa.table(columns | {"y": rng.integers(0, 2, rows)}), tmp_path / "a.parquet")
        tracemalloc.start()
        try:
            source = read(settings("table", tmp_path / "a.parquet", label="y", user="row"))
            source.encode(source.fit(statistics(0.5)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1, rows=1000)  # which imports
    assert peak(8) - peak(2) < 2 * 8 * rows  # two columns' worth, where there are six more


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="looks at the process's files")
def test_shelved_arrays_have_a_private_file_that_goes_with_them(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(shelf, "_SHELF", shelf._Shelf())
    monkeypatch.setattr(shelf, "IN_MEMORY", 10_000)

    def open_files():
        links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
        return [os.stat(link) for link in links if str(tmp_path) in os.path.realpath(link)]

    numbers = np.arange(1000.0)
    texts = pa.array(["é", None, "abc"] * 999).slice(1)
    first = Shelved(numbers)
    assert not open_files()
    others = [Shelved(numbers.reshape(2, -1)[:, ::-1]), Shelved(texts)]
    (file,) = open_files()
    assert file.st_nlink == 0 and not file.st_mode & 0o077
    assert np.array_equal(others[0].read(), numbers.reshape(2, -1)[:, ::-1]) and others[1].read().equals(
        texts
    )
    held_at_once = [others[0].read() for _ in range(300)]
    assert len(open_files()) < 100 and np.array_equal(held_at_once[0], held_at_once[-1])
    del first, others, held_at_once
    gc.collect()
    again = Shelved(numbers)  # It gets the first one's room.
    assert not open_files() and not again.read().flags.writeable


def test_values_are_numbered_as_arrow_numbers_them():
    rng = np.random.default_rng(0)
    for rows in (0, 1, 3, 5000):
        numbers = pa.array(rng.integers(-rows, rows + 1, rows) << 40, mask=rng.random(rows) < 0.1)
        expected = numbers.dictionary_encode(null_encoding="encode")
        present = numbers.is_valid().to_numpy(zero_copy_only=False)
        first_rows, codes = distinct_numbers(numbers.fill_null(0).to_numpy(), present)
        assert numbers.take(first_rows).equals(expected.dictionary)
        assert codes.tolist() == expected.indices.to_pylist()

        texts = numbers.cast(pa.large_string()).fill_null("")
        expected = texts.dictionary_encode()
        values, codes = distinct_texts([texts[: rows // 3], texts[:0], texts[rows // 3 :]], rows)
        assert values.equals(expected.dictionary) and codes.tolist() == expected.indices.to_pylist()


def test_texts_with_one_hash_stay_apart():
    # A word of Thue and Morse and its complement agree under any polynomial hash modulo 2 ** 64.
    word = "".join("ab"[place.bit_count() % 2] for place in range(2048))
    texts = pa.array([word, word.translate(str.maketrans("ab", "ba")), word], pa.large_string())
    assert distinct_texts([texts], 3)[1].tolist() == [0, 1, 0]


def awkward_numbers():
    rng = np.random.default_rng(0)
    any_size = rng.normal(0, 1, 3000) * 10.0 ** rng.integers(-20, 20, 3000)
    round_ones = np.array([float(f"{value:.{at % 9}e}") for at, value in enumerate(any_size)])
    few_decimals = np.concatenate([rng.normal(0, 400, 500).round(decimals) for decimals in range(5)])
    powers = np.array([float(f"1e{power}") for power in range(-20, 20)])
    exact = np.concatenate([round_ones, few_decimals, powers])
    beside = [np.nextafter(exact, towards) for towards in (0, np.inf)]
    return np.concatenate([any_size, exact, *beside, [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf]])


def assert_read_as_any_text(cells):
    """The plain numbers get what the patterns give their texts."""
    words = Cells(cells.values)
    np.testing.assert_array_equal(numerals.read_numbers(cells), numerals._written_numbers(words))
    np.testing.assert_array_equal(dates.read_dates(cells), dates._dates_in(words))
    np.testing.assert_array_equal(split_keys._forms(cells), split_keys._any_forms(words))
    sought = {"", "0", "1", "1.0", "-0", "0.001", "nan", "007"}
    assert cells.among(sought).tolist() == [text in sought for text in words.plain.to_pylist()]


@pytest.mark.parametrize("kind", ["float64", "float32", "int64", "uint64", "int16"])
def test_stored_numbers_are_read_as_their_texts(kind):
    with np.errstate(invalid="ignore"):
        numbers = awkward_numbers().astype(kind)
    stored = pa.array(numbers, mask=np.arange(len(numbers)) % 97 == 5)
    cells = Cells.of_numbers([stored[:99], stored[99:]], len(stored), stored.type, "number")
    as_text = Cells.of(pa.chunked_array([stored.cast(pa.large_string())]))
    assert cells.values.equals(as_text.values) and np.array_equal(cells.codes, as_text.codes)
    assert np.array_equal(cells.shapes, as_text.shapes) and cells.shapes.any()
    assert_read_as_any_text(cells)


def test_plain_numbers_are_read_as_any_text_is():
    rng = random.Random(0)
    pieces = ["-", ".", ".", "0", "000", "1", "7", "123", "9" * 7, "9" * 12, "0" * 12, "e", ",", " "]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(20_000)]
    texts += [f"{value:.{digits}f}" for value in awkward_numbers()[::5] for digits in (3, 17, 24)]
    assert_read_as_any_text(Cells.of(pa.chunked_array([texts], pa.large_string())))


def test_a_table_of_stored_numbers_is_never_written_out(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(50, 9, 5000), "n": rng.integers(2, 10**6, 5000), "y": rng.integers(0, 2, 5000)}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    lengths = []
    as_texts = cells_module._as_texts
    monkeypatch.setattr(
        cells_module, "_as_texts", lambda stored: lengths.append(len(stored)) or as_texts(stored)
    )
    all_that_is_read(settings("table", tmp_path / "a.parquet", label="y", user="row"))
    assert 0 < sum(lengths) < 500


@pytest.mark.parametrize("most", [1, 3])
def test_a_person_whose_votes_span_blocks_moves_the_counts_by_one(monkeypatch, most):
    monkeypatch.setattr(tally, "_AT_ONCE", 4)
    names = [f"name {number}" for number in range(9)]

    def counts(own):
        users = np.array([0, 0, 2, *[1] * len(own)])
        found = tally.Tally.of(PublicFacts(), len(users), users).select_one_each(
            names, np.array([0, 1, 1, *own]), most
        )
        return np.array([found.get(name, 0.0) for name in names])

    assert np.linalg.norm(counts([*range(9)] * 3) - counts([])) == pytest.approx(1)


def test_a_row_adds_its_weight_to_one_cell_of_a_histogram():
    values = np.array([0, -0.0, np.nan, -3, 1, 1, 2, 50, 1e30, -1e30])
    edges = np.arcsinh(np.array([-5, 1, 1.5, 1.6, 2, 40, 45]) * scales._AXIS_GAIN)
    assert scales._OnAxis.of(values, np.ones(10)).count(edges).tolist() == [1, 2, 0, 0, 1, 0, 2]
    weights = 2.0 ** -np.arange(10)
    expected = [weights[3], weights[4] + weights[5], 0, 0, weights[6], 0, weights[0] + weights[1]]
    assert scales._OnAxis.of(values, weights).count(edges).tolist() == expected
    assert scales._OnAxis.of(values[:7], weights[:7]).count(edges).tolist() == expected
