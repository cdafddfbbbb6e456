"""Items that workers read ahead: the same as without them, as secret, and with no process left behind."""

import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from multiprocessing.connection import wait
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from own_data import dense, read, settings
from torch import nn
from torch.utils.data import Subset, TensorDataset

import dptrain
from dptrain.data import fetching, workers
from dptrain.data.fetching import Fetcher, each_alone
from dptrain.data.items import item_blocks
from dptrain.errors import DptrainError
from dptrain.privacy.randomness import new_key
from dptrain.privacy.step import PrivateStep
from dptrain.privacy.units import Units

pytestmark = pytest.mark.skipif(not workers.FORKS, reason="these Datasets do not pickle")
HERE = os.getpid()


@pytest.fixture(autouse=True)
def no_worker_is_left():
    with workers.workers_stopped_afterwards():
        yield
    for (
        child
    ) in multiprocessing.active_children():  # Those of a dropped Fetcher end without being waited for.
        assert wait([child.sentinel], timeout=30)
        child.join()


def drawn(row):
    draws = [torch.rand((), dtype=torch.float64).item(), np.random.rand(), random.random()]
    return {"row": np.array(row), "draws": np.array(draws), "by": np.array(os.getpid())}


def fetched(count, read=drawn, steps=3, rows=(3, 1, 3, 7, *range(8, 40))):
    """The items of some steps, each of which is expected a step ahead and is asked for in another order."""
    fetcher = Fetcher(partial(each_alone, read), count, item_bytes=100)
    fetcher.expect(torch.tensor(rows), new_key(0))
    items = []
    for step in range(1, steps + 1):
        fetcher.expect(torch.tensor(rows), new_key(step))
        items += fetcher(list(rows[20:])) + fetcher(list(rows[:20]))
    return items


def of(name, items):
    return np.stack([item[name] for item in items])


@pytest.mark.parametrize("room", [2**29, 500])
def test_draws_are_all_different_and_do_not_depend_on_the_workers(monkeypatch, room):
    monkeypatch.setattr(fetching, "_MOST_BYTES_AHEAD", room)
    alone = fetched(0)
    assert len(np.unique(of("draws", alone))) == 3 * len(alone)
    for count in (1, 3):
        torch.manual_seed(count)
        items = fetched(count)
        assert HERE not in of("by", items)
        assert np.array_equal(of("row", items), of("row", alone))
        assert np.array_equal(of("draws", items), of("draws", alone))


def test_an_item_that_seeds_or_draws_more_changes_no_other():
    def meddling(row):
        if row == 9:
            for seed in (torch.manual_seed, np.random.seed, random.seed):
                seed(0)
        return drawn(row)

    plain, meddled = fetched(0), fetched(2, meddling)
    others = of("row", plain) != 9
    assert np.array_equal(of("draws", plain)[others], of("draws", meddled)[others])


def test_items_are_begun_before_they_are_asked_for_and_only_as_many_as_there_is_room_for(monkeypatch):
    monkeypatch.setattr(fetching, "_MOST_BYTES_AHEAD", 2000)
    begun = []
    begin = workers.Workers.begin
    monkeypatch.setattr(workers.Workers, "begin", lambda *given: begun.extend(given[1]) or begin(*given))
    fetcher = Fetcher(partial(each_alone, drawn), 2, item_bytes=100)
    fetcher.expect(torch.arange(100), new_key(0))
    assert [draw.row for draw in begun] == list(range(20))
    fetcher(list(range(10)))
    assert [draw.row for draw in begun] == list(range(30))


def test_a_failing_item_gives_its_own_error_and_spares_its_block():
    def failing(row):
        if row == 9:
            raise KeyError("gone")
        return drawn(row)

    items = fetched(2, failing, steps=1)
    (error,) = (item for item in items if isinstance(item, Exception))
    assert repr(error) == "KeyError('gone')"
    assert HERE not in of("by", [item for item in items if item is not error])


def test_the_items_are_the_same_if_a_worker_dies():
    def deadly(row):
        if row == 20 and os.getpid() != HERE:
            os.kill(os.getpid(), signal.SIGKILL)
        return drawn(row)

    assert np.array_equal(of("draws", fetched(2, deadly)), of("draws", fetched(0)))


def test_workers_do_not_share_a_position_in_a_file(tmp_path):
    (tmp_path / "rows").write_bytes(bytes(range(200)))
    with open(tmp_path / "rows", "rb", buffering=0) as file:

        def from_file(row):
            file.seek(row)
            time.sleep(0.001)
            return drawn(row) | {"read": np.array(file.read(1)[0])}

        items = fetched(3, from_file)
        assert file.tell() == 0
    assert np.array_equal(of("read", items), of("row", items)) and HERE not in of("by", items)


def test_items_that_need_an_open_connection_are_read_by_its_owner():
    near, far = socket.socketpair()
    with near, far:

        def asking(row):
            near.send(bytes([row]))
            return drawn(far.recv(1)[0])

        assert set(of("by", fetched(2, asking))) == {HERE}


class Noisy:
    def __init__(self, generator=np.random):
        self.generator = generator

    def __len__(self):
        return 64

    def __getitem__(self, row):
        return torch.tensor([row / 64, self.generator.random()]), row % 2


def test_a_generator_of_the_datasets_own_is_never_copied_into_workers(monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_BEFORE_STARTING", 0)
    monkeypatch.setattr(workers, "_default_count", lambda: 2)
    rows = read(settings("custom", test_share=0), Noisy(np.random.default_rng(0))).train
    draws = torch.cat([dense(rows.inputs)[:, 1] for _ in range(3)])
    assert len(draws.unique()) == 3 * 64 and not multiprocessing.active_children()
    with pytest.raises(DptrainError, match=r"dataset\.workers cannot be used: the items have a generator"):
        read(settings("custom", test_share=0, workers=2), Noisy(np.random.default_rng(0)))
    rows = read(settings("custom", test_share=0), Noisy()).train
    for _ in range(2):
        dense(rows.inputs)
    assert len(multiprocessing.active_children()) == 2


def settings_of_run(place, *words):
    fixed = ("privacy.scope=training", "train.steps=4", "train.batch_size=16", "dataset.test_share=0")
    return [*fixed, *words, "noise=none", f"hydra.run.dir={place}"]


def test_a_run_does_not_depend_on_its_workers_and_leaves_none(tmp_path):
    weights = []
    for count in (0, 2):
        torch.manual_seed(0)
        model = nn.Linear(2, 2)
        words = settings_of_run(tmp_path / str(count), "privacy.insecure_seed=1", f"dataset.workers={count}")
        steps = dptrain.steps(words, model, Noisy())
        weights.append(torch.stack([model.weight.grad.clone() for _ in steps]))
        assert not multiprocessing.active_children()
    assert torch.equal(*weights)


def test_the_draws_of_a_step_do_not_follow_the_public_seed(tmp_path):
    seen = []

    def random():
        seen.append(np.random.rand())
        return seen[-1]

    in_steps = []
    for name in "ab":
        words = settings_of_run(tmp_path / name, "dataset.workers=0")
        with dptrain.steps(words, nn.Linear(2, 2), Noisy(SimpleNamespace(random=random))) as steps:
            seen.clear()
            for _ in range(4):
                next(steps)
            in_steps += seen
    assert len(set(in_steps)) == len(in_steps) > 50


def test_a_step_tells_of_the_next_batch_with_a_key_for_that_step_and_rank_alone():
    def batches(count, stream, start):
        while True:
            yield stream.integers(6, count)

    mechanism = SimpleNamespace(
        plan=SimpleNamespace(sampler=SimpleNamespace(batches=batches)),
        layout=SimpleNamespace(device=torch.device("cpu")),
        release=lambda _, gradients: list(gradients),
    )
    keys = []

    def events(rank, expects):
        found = []

        def expect(rows, key):
            found.append(("expected", rows.tolist()))
            keys.append(key)

        def gradients(rows, _):
            found.append(("used", torch.cat(rows).flatten().tolist()))
            return []

        options = {"rank": rank, "ranks": 2, "expect": expect if expects else None}
        step = PrivateStep(mechanism, Units(1000, None, None), gradients, new_key(0), None, 0, 3, **options)
        for _ in range(3):
            step.take(charge_later=True)
        return found

    for rank in (0, 1):
        a, b, c = events(rank, expects=False)
        early = [("expected", rows) for _, rows in (a, b, c)]
        assert events(rank, expects=True) == [early[0], early[1], a, early[2], b, c]
    assert len(set(keys)) == 6


@pytest.mark.cuda
def test_items_that_are_made_on_a_gpu_are_read_by_the_training_process():
    numbers = torch.arange(40, device="cuda")
    items = fetched(2, lambda row: drawn(int(numbers[row])), steps=1)
    assert set(of("by", items)) == {HERE}


def test_the_first_wrong_item_is_named_whoever_reads_it():
    items = [(torch.ones(2, 3 if row in (70, 150) else 2), 0) for row in range(200)]
    with pytest.raises(DptrainError, match=r"item 70 is float32 \[2, 3\]"):
        read(settings("custom", workers=2), items)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("dtype", [torch.float64, torch.uint8, torch.int32, torch.bool])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("model", ["mlp", "custom"])
def test_whole_columns_give_what_single_items_give(monkeypatch, dtype, shape, model):
    numbers = torch.randint(200, (300, *shape), generator=torch.Generator().manual_seed(0))
    parts = [numbers.to(dtype), torch.arange(300) % 3]
    if model == "custom":
        parts.insert(1, numbers.to(dtype))
    data = Subset(TensorDataset(*parts), range(10, 300))
    config = settings("custom", workers=0)
    config.model.kind = model
    one_by_one = read(config, list(data))
    rows_read = []
    item = item_blocks.Items.item
    monkeypatch.setattr(item_blocks.Items, "item", lambda *given: rows_read.append(1) or item(*given))
    by_column = read(config, data)
    assert len(rows_read) < 50
    assert by_column.train.fingerprint() == one_by_one.train.fingerprint()
    assert by_column.encoding == one_by_one.encoding


def test_a_worker_that_is_a_new_python_finds_the_classes_of_a_users_file(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "FORKS", False)
    code = """import torch
class Squares:
    def __len__(self): return 90
    def __getitem__(self, row): return torch.tensor([row**2.0]), row % 2
"""
    (tmp_path / "squares.py").write_text(code)
    config = settings("custom", target=f"{tmp_path}/squares.py:Squares", workers=1, test_share=0)
    assert dense(read(config).train.inputs)[:, 0].tolist() == [row**2 for row in range(90)]


def test_workers_end_when_the_training_process_is_killed():
    code = """import multiprocessing, time
from dptrain.data.workers import Workers
workers = Workers(time.sleep, 2)
workers.insist()
workers.begin(100, 1)
print(len(multiprocessing.active_children()), flush=True)
time.sleep(100)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"2\n"
        parent.kill()
        parent.communicate(timeout=30)  # The output ends only once no worker has it open.


class SeldomNoisy:
    def __init__(self, transform):
        self.transforms = [transform]

    def __len__(self):
        return 400

    def __getitem__(self, row):
        return torch.tensor([row, self.transforms[0](row)]), row % 2


class OnOneRow:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __call__(self, row):
        return self.generator.random() if row == 100 else 0.0


@pytest.mark.parametrize("where", ["an attribute", "a closure"])
def test_nor_is_a_generator_that_the_first_items_do_not_use(where):
    generator = np.random.default_rng(0)
    transform = (
        OnOneRow() if where == "an attribute" else lambda row: generator.random() if row > 200 else 0.0
    )
    with pytest.raises(DptrainError, match="the items have a generator"):
        read(settings("custom", test_share=0, workers=2), SeldomNoisy(transform))


class ShowsItsThreads:
    """The last bits of a long sum do so too."""

    def __len__(self):
        return 120

    def __getitem__(self, row):
        return torch.tensor([row, torch.get_num_threads() if 50 < row < 60 else 0.0]), row % 2


def test_an_items_side_does_not_depend_on_who_reads_it(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    alone, helped = (read(settings("custom", workers=count), ShowsItsThreads()) for count in (0, 2))
    assert torch.equal(dense(alone.train.inputs), dense(helped.train.inputs))
