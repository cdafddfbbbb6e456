"""The sharded mechanism on three ranks, which are threads here. test_sharding.py has real processes."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import config_of

from dptrain.privacy import sharded
from dptrain.privacy.compression import Compression, TopK
from dptrain.privacy.contribution import Dense
from dptrain.privacy.layout import Layout
from dptrain.privacy.mechanism import Mechanism
from dptrain.privacy.randomness import new_key
from dptrain.releases.planning import make_plan

RANKS, SHAPES = 3, [(), (2,), (100, 61), (7, 5)]
LAYOUT = Layout((str(shape), torch.empty(shape)) for shape in SHAPES)
OWN = Layout((str(shape), torch.empty(math.ceil(math.prod(shape) / RANKS))) for shape in SHAPES)


class Rank:
    count = RANKS

    def __init__(self, rank, said, barrier):
        self.rank, self._said, self._barrier = rank, said, barrier

    def _everyones(self, value):
        self._said[self.rank] = value
        self._barrier.wait()
        values = list(self._said)
        self._barrier.wait()
        return values

    def highest(self, number):
        return max(self._everyones(number))

    def sum(self, tensor):
        tensor.copy_(sum(self._everyones(tensor.clone())))

    def scattered_sum(self, parts):
        return sum(theirs[self.rank] for theirs in self._everyones(parts))


def plan_of(*overrides):
    return make_plan(config_of("train.batch_size=4", "train.steps=2", "clip.norm=0.5", *overrides), 40)


def released(plan, chunks_by_rank, steps=1):
    """The whole updates [steps, coordinates] times the divisor, and each rank's bounds [steps] after them."""
    said, barrier = [None] * RANKS, threading.Barrier(RANKS, timeout=20)

    def run(rank):
        key, ranks = new_key(0, f"rank {rank}"), Rank(rank, said, barrier)
        mechanism = sharded.ShardedMechanism(plan, LAYOUT, OWN, Compression(LAYOUT), key, ranks)
        updates, bounds = [], []
        for _ in range(steps):
            mechanism.bound.fill_(0.5)
            updates.append(mechanism.release(0, copies(chunks_by_rank[rank])))
            bounds.append(mechanism.bound.clone())
        return torch.stack(updates).split(OWN.sizes, 1), torch.stack(bounds)

    with ThreadPoolExecutor(RANKS) as pool:
        shards, bounds = zip(*pool.map(run, range(RANKS)), strict=True)
    tensors = zip(zip(*shards, strict=True), LAYOUT.sizes, strict=True)
    return torch.cat([torch.cat(parts, 1)[:, :size] for parts, size in tensors], 1) * plan.divisor, bounds


def chunk(units, scale):
    return [scale * torch.randn(units, *shape) for shape in SHAPES]


def copies(chunks):
    return [[Dense(values.clone()) for values in each] for each in chunks]


@pytest.fixture(autouse=True)
def several_buckets(monkeypatch):
    monkeypatch.setattr(sharded, "BUCKET_SIZE", 40)


@pytest.mark.parametrize("rule", ["global", "per_layer", "automatic", "value", "adaptive"])
def test_ranks_with_different_numbers_of_chunks_release_one_processs_sum(rule):
    plan = plan_of(f"clip={rule}", "noise=none")
    chunks = [[chunk(2, 1e-3)], [], [chunk(1, 9.0), chunk(3, 1e-2), chunk(1, math.inf)]]
    alone = Mechanism(plan, LAYOUT, Compression(LAYOUT), None)
    expected = alone.release(0, copies(chunks[0] + chunks[2])) * plan.divisor
    (found,), bounds = released(plan, chunks)
    torch.testing.assert_close(found, expected)
    assert [float(bound) for bound in bounds] == pytest.approx([float(alone.bound)] * RANKS)


def test_one_unit_moves_all_the_shards_together_by_the_bound():
    plan = plan_of("noise.multiplier=1")
    change = released(plan, [[], [chunk(1, 1e6)], []])[0] - released(plan, [[]] * RANKS)[0]
    assert float(change.norm()) == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize("kind", ["noise=gaussian", "noise=laplace", "clip=adaptive"])
def test_every_coordinate_and_the_count_get_the_accounted_noise_once(kind):
    plan, steps = plan_of(kind, "noise.multiplier=2"), 150
    noise, (bounds, *others) = released(plan, [[]] * RANKS, steps)
    expected = float(plan.noise_scale(0, torch.tensor(0.5))) * math.sqrt(plan.noise.variance)
    assert float(noise.std()) == pytest.approx(expected, rel=0.01)
    assert noise.std(0).min() > 0.6 * expected
    assert all(torch.equal(bounds, other) for other in others)
    if plan.adaptive:
        counts = -(bounds / 0.5).log() / plan.adaptive.rate * plan.divisor
        assert float(counts.std()) == pytest.approx(plan.count_scale(0), rel=0.2)


def test_a_rank_without_a_key_and_a_choice_among_all_coordinates_are_refused():
    plan, ranks = plan_of("noise.multiplier=1"), Rank(1, None, None)
    with pytest.raises(ValueError, match="without noise"):
        sharded.ShardedMechanism(plan, LAYOUT, OWN, Compression(LAYOUT), None, ranks)
    with pytest.raises(ValueError, match="cannot be sharded"):
        sharded.ShardedMechanism(plan, LAYOUT, OWN, TopK(LAYOUT, 0.5, False), new_key(), ranks)
