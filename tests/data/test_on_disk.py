"""The store of encoded rows that do not fit in memory."""

import errno
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch

from dptrain.data import on_disk
from dptrain.data.on_disk import OnDisk, RaggedStore, Store
from dptrain.data.rows import INPUT, Rows, Stored
from dptrain.errors import DptrainError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def stored(values, in_memory, expand=None):
    store = Store(in_memory)
    for block in values.split(700):
        store.append(block)
    return store.column(expand)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.int64, torch.bool])
@pytest.mark.parametrize("shape", [(), (1,), (7,), (3, 5)])
@pytest.mark.parametrize("in_memory", [0, 1000, 1e9])
def test_a_store_gives_back_what_was_appended(monkeypatch, dtype, shape, in_memory):
    monkeypatch.setattr(on_disk, "_WINDOW", 5000)
    random = torch.Generator().manual_seed(0)
    values = torch.randint(100, (3000, 2, *shape), generator=random).to(dtype)[:, 0]
    column = stored(values, in_memory, expand=torch.Tensor.double)
    assert isinstance(column, Stored if in_memory == 1e9 else OnDisk) and len(column) == 3000
    some = torch.randint(3000, (500,), generator=random)
    for rows in (some, some[:0], torch.tensor([2999, 0, 2999])):
        assert torch.equal(column.take(rows), values[rows].double())
    assert torch.equal(torch.cat(list(column.blocks())), values)
    with pytest.raises(IndexError):
        column.take(torch.tensor([3000]))


@pytest.mark.parametrize("in_memory", [0, 1e9])
def test_ragged_rows_come_in_one_batch_for_each_length(monkeypatch, in_memory):
    monkeypatch.setattr(on_disk, "_WINDOW", 5000)
    random = np.random.default_rng(0)
    rows = [random.integers(99, size=(length, 2)) for length in random.choice([1, 8, 400], 60)]
    store = RaggedStore(in_memory)
    for block in (rows[:25], rows[25:]):
        store.append(np.concatenate(block), np.array(list(map(len, block))))
    column = store.column()
    wanted = torch.from_numpy(random.integers(60, size=40))
    batches = list(Rows({INPUT: column}, lengths=column.lengths[:, None]).batches(wanted))
    assert [batch[INPUT].shape[1] for _, batch in batches] == [1, 8, 400]
    assert sorted(torch.cat([places for places, _ in batches]).tolist()) == list(range(40))
    for places, batch in batches:
        assert places.tolist() == sorted(places.tolist())
        assert np.array_equal(batch[INPUT], [rows[row] for row in wanted[places]])


def test_ranks_would_see_one_changed_number_on_the_disk():
    values = torch.zeros(5000, 3)
    changed = values.clone()
    changed[1, 1] = 1
    assert Rows.of(stored(values, 0)).fingerprint() == Rows.of(Stored(values)).fingerprint()
    assert Rows.of(stored(values, 0)).fingerprint() != Rows.of(stored(changed, 0)).fingerprint()


def kilobytes(name):
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0])


@on_linux
def test_gathers_leave_no_more_resident_than_a_window(monkeypatch):
    monkeypatch.setattr(on_disk, "_WINDOW", 2**21)
    store = Store(0)
    for _ in range(64):
        store.append(torch.ones(2**12, 64))
    column = store.column()
    rows = torch.randperm(len(column), generator=torch.Generator().manual_seed(0))[:8000]
    column.take(rows[:2])
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from what is resident now
    before = kilobytes("VmHWM")
    assert column.take(rows).sum() == 8000 * 64
    assert kilobytes("VmHWM") - before < 16_000  # of the file's 65,536


@on_linux
def test_the_file_has_no_name_and_goes_with_its_column(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)

    def open_files():
        return [link for link in Path("/proc/self/fd").iterdir() if str(tmp_path) in os.path.realpath(link)]

    column = stored(torch.ones(10), 0)
    (file,) = open_files()
    assert file.stat().st_nlink == 0 and not file.stat().st_mode & 0o077
    assert not list(tmp_path.iterdir())
    del column
    assert not open_files()


def test_a_full_disk_is_named(monkeypatch):
    class Full:
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

        def close(self):
            pass

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(DptrainError, match=r"No space left on device.\nSet the environment variable TMPDIR"):
        stored(torch.ones(10), 0)


def test_a_column_that_does_not_fit_on_the_device_stays_and_sends_its_batches(monkeypatch):
    monkeypatch.setattr("dptrain.data.rows._free_bytes", lambda _: 100)
    meta = torch.device("meta")
    assert Stored(torch.ones(10)).to(meta).values.is_meta
    large = Stored(torch.ones(20)).to(meta)
    assert large.values.is_cpu
    for column in (large, stored(torch.ones(20), 0).to(meta)):
        assert column.take(torch.arange(3)).is_meta
