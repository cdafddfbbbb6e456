import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.sampling import Cyclic, Fixed, Poisson, SecretPlaces, Shuffle
from dptrain.privacy.schedule import decaying
from dptrain.privacy.units import Units


def stream():
    return Keystream(new_key(0), "test")


def attendance(sampler, units, start, stop):
    """[steps, units]: how often each step took each unit."""
    batches = itertools.islice(sampler.batches(units, stream(), start), stop - start)
    return torch.stack([batch.bincount(minlength=units) for batch in batches]).double()


@pytest.mark.parametrize("rate", [0.02, 0.6, 0.97])
def test_poisson_takes_each_unit_independently_at_the_accounted_rate(rate):
    steps, units = 4000, 50
    taken = attendance(Poisson(rate), units, 0, steps)
    variance = rate * (1 - rate)
    assert taken.max() == 1
    assert (taken.mean(0) - rate).abs().max() < 4 * math.sqrt(variance / steps)
    assert taken.sum(1).var() == pytest.approx(units * variance, rel=0.1)
    assert (taken.T.corrcoef() - torch.eye(units)).abs().max() < 0.09


def test_cyclic_keeps_a_units_steps_whole_cycles_apart():
    taken = attendance(Cyclic(0.4, 4), 400, 0, 400)
    by_turn = taken.view(100, 4, 400).sum(0)
    assert ((by_turn > 0).sum(0) == 1).all()
    assert by_turn.sum(0).mean() == pytest.approx(40, rel=0.02)
    assert not torch.equal(by_turn.argmax(0), torch.arange(400) % 4)


def assert_charged_enough(sampler, units, start, stop):
    schedule = decaying(2.0, "exp", 0.05, stop)
    taken = attendance(sampler, units, start, stop)
    met = torch.tensor([schedule.at(step) ** -2 for step in range(start, stop)]).double() @ taken
    assert taken.max() <= 1
    assert met.max() <= sum(count / z**2 for z, _, count in sampler.exposures(schedule, start, stop)) * (
        1 + 1e-6
    )


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 30), st.integers(1, 30))
def test_no_unit_is_shuffled_in_more_often_than_is_charged(size, batch, start, steps):
    assert_charged_enough(Shuffle(size, min(batch, size)), size, start, start + steps)


@given(
    st.lists(st.sets(st.integers(0, 5), min_size=1), min_size=1, max_size=5),
    st.integers(0, 9),
    st.integers(1, 20),
)
def test_no_unit_of_a_stored_list_is_replayed_more_often_than_is_charged(batches, start, steps):
    assert_charged_enough(
        Fixed(tuple(torch.tensor(sorted(batch)) for batch in batches)), 6, start, start + steps
    )


def test_shuffled_epochs_use_every_unit_once_in_a_new_order():
    taken = attendance(Shuffle(100, 25), 100, 0, 8).view(2, 4, 100)
    assert (taken.sum(1) == 1).all()
    assert not torch.equal(taken[0], taken[1])


@given(st.lists(st.integers(0, 6), min_size=1), st.sets(st.integers(0, 6)), st.sampled_from([None, 1, 3]))
def test_a_sampled_person_brings_all_their_rows_into_one_clipped_unit(ids, wanted, microbatches):
    users = torch.tensor(ids).unique(return_inverse=True)[1]
    sampled = [person for person in wanted if person <= users.max()]
    groups = Units(len(ids), users, microbatches).rows(torch.tensor(sampled, dtype=torch.int64), stream())
    units = [unit for group in groups for unit in group]
    assert sorted(row for unit in units for row in unit.tolist()) == [
        r for r in range(len(ids)) if users[r] in sampled
    ]
    assert sum(len(users[unit].unique()) for unit in units) == len(sampled)
    assert len(units) <= microbatches if microbatches else len(units) == len(sampled)


@pytest.mark.parametrize(
    "of_places", [Shuffle(60, 15), Fixed(torch.arange(60).tensor_split(4))], ids=["shuffle", "fixed"]
)
def test_with_secret_places_each_unit_is_in_one_batch_an_epoch_whatever_the_others_do(of_places):
    sampler, schedule = SecretPlaces(of_places, 60), decaying(2.0, "none", None, 12)
    assert (attendance(sampler, 75, 0, 12).view(3, 4, 75).sum(1) == 1).all()
    assert sampler.exposures(schedule, 0, 12) == [(2.0, 1.0, 3)]

    source = stream()
    firsts = [next(sampler.batches(75, source, 0)) for _ in range(3000)]
    taken = torch.stack([batch.bincount(minlength=75) for batch in firsts]).double()
    assert taken.sum(1).var() == pytest.approx(75 * 0.25 * 0.75, rel=0.1)  # as of independent units
    assert (taken.T.corrcoef() - torch.eye(75)).abs().max() < 0.09
