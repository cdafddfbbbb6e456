"""Which units a step takes, and what the accountant is told of it.

A sampler is built from the public size and the expected batch size. `batches` is given the number
of units that there really are, which may differ from a declared size.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from dptrain.privacy.randomness import Keystream
from dptrain.privacy.schedule import Schedule
from dptrain.privacy.whole_numbers import ceil_div, joined_ranges

# The adjacencies: which two datasets the guarantee makes hard to tell apart.
ADD_OR_REMOVE = "add-or-remove"  # one of them has one more unit
ZERO_OUT = "zero-out"  # in one of them, one unit keeps its place and contributes nothing


class Exposure(NamedTuple):
    """Equal releases that one unit may take part in."""

    multiplier: float
    rate: float  # the chance that each of them takes the unit; 1 where no amplification is claimed
    releases: int


class Sampler(Protocol):
    """Chooses each step's units. `exposures` must describe to the accountant exactly what `batches` does."""

    name: ClassVar[str]  # as in summary.json
    adjacency: ClassVar[str]  # which datasets are neighbours in its guarantee
    description: ClassVar[str]  # for the statement; {unit} and {sample_rate} are filled in

    def batches(self, units: int, stream: Keystream, start: int) -> Iterator[Tensor]:
        """For each step from `start` on, int64 [batch]: distinct numbers below `units`."""

    def exposures(self, schedule: Schedule, start: int, stop: int) -> list[Exposure]:
        """The releases that one unit is exposed to at worst in steps [start, stop) of one `batches` call."""


@dataclass(frozen=True)
class Poisson(Sampler):
    """Each step takes each unit independently and secretly, which amplifies the privacy of its noise."""

    rate: float
    name = "poisson"
    adjacency = ADD_OR_REMOVE
    description = (
        "Poisson: each step took each {unit} independently and secretly, with probability {sample_rate:.6g}"
    )

    def batches(self, units: int, stream: Keystream, start: int) -> Iterator[Tensor]:
        """An endless series of independent Poisson samples of the unit numbers. A sample may be empty."""
        while True:
            yield poisson_draw(units, self.rate, stream)

    def exposures(self, schedule: Schedule, start: int, stop: int) -> list[Exposure]:
        """One release per step at the sampling rate, grouped by noise multiplier."""
        return [Exposure(multiplier, self.rate, count) for multiplier, count in schedule.stairs(start, stop)]


@dataclass(frozen=True)
class Cyclic(Sampler):
    """For banded noise: each unit joins one of `bands` groups, which take turns at `bands` times the rate.

    A unit's steps are then at least `bands` apart (Choquette-Choo et al. 2023).
    """

    rate: float  # within the group whose turn it is
    bands: int
    name = "cyclic poisson"
    adjacency = ADD_OR_REMOVE
    description = (
        "cyclic Poisson: secret random groups took turns, at an overall rate of {sample_rate:.6g} a step"
    )

    def batches(self, units: int, stream: Keystream, start: int) -> Iterator[Tensor]:
        """A Poisson sample of each group in turn, without end. Each call draws the groups anew."""
        group_of_unit = stream.integers(units, self.bands)
        groups = [(group_of_unit == group).nonzero()[:, 0] for group in range(self.bands)]
        for members in itertools.cycle(groups):
            yield members[poisson_draw(len(members), self.rate, stream)]

    def exposures(self, schedule: Schedule, start: int, stop: int) -> list[Exposure]:
        """One release per `bands` steps, rounded up, at the group's rate and the steps' lowest multiplier."""
        return [Exposure(schedule.at(stop - 1), self.rate, math.ceil((stop - start) / self.bands))]


@dataclass(frozen=True)
class Shuffle(Sampler):
    """Each epoch splits a new random order evenly over its steps. No privacy amplification is claimed.

    No batch holds both the end of one epoch and the start of the next.
    """

    size: int
    batch_size: int
    name = "shuffle"
    adjacency = ZERO_OUT
    description = "shuffled batches, for which no amplification by sampling is claimed"

    def batches(self, units: int, stream: Keystream, start: int) -> Iterator[Tensor]:
        """The batches of one new permutation per epoch, without those of the steps before `start`."""
        for first, stop in self._epochs(start):
            batches = stream.permutation(units).tensor_split(stop - first)
            already_taken = max(start - first, 0)
            yield from batches[already_taken:]

    def exposures(self, schedule: Schedule, start: int, stop: int) -> list[Exposure]:
        """One unsampled release for each epoch that the steps touch, at its lowest multiplier among them."""
        lowest = schedule.rounds(start, stop, lambda step: step * self.batch_size // self.size)
        return [Exposure(multiplier, 1.0, count) for multiplier, count in lowest.items()]

    def _epochs(self, start: int) -> Iterator[tuple[int, int]]:
        """The first step and the stop of the epoch that holds step `start`, and of each later one."""
        for epoch in itertools.count(start * self.batch_size // self.size):
            first = ceil_div(epoch * self.size, self.batch_size)
            stop = ceil_div((epoch + 1) * self.size, self.batch_size)
            yield first, stop


@dataclass(frozen=True)
class Fixed(Sampler):
    """A public list of batches, replayed in order. No amplification is claimed."""

    stored: tuple[Tensor, ...]
    name = "fixed"
    adjacency = ZERO_OUT
    description = "a fixed public list of batches, for which no amplification by sampling is claimed"

    def batches(self, units: int, stream: Keystream, start: int) -> Iterator[Tensor]:
        """The stored batches in a cycle from step `start`, without unit numbers past the dataset's end."""
        for step in itertools.count(start):
            batch = self.stored[step % len(self.stored)]
            yield batch[batch < units]

    def exposures(self, schedule: Schedule, start: int, stop: int) -> list[Exposure]:
        """For each pass over the list, one unsampled release per use of the most used unit.

        Each pass is counted at its lowest multiplier.
        """
        # Any len(stored) steps in a row use each batch once.
        lowest = schedule.rounds(start, stop, lambda step: (step - start) // len(self.stored))
        return [Exposure(multiplier, 1.0, self._most_uses * count) for multiplier, count in lowest.items()]

    @cached_property
    def _most_uses(self) -> int:
        """The largest number of batches that one unit is in."""
        _, uses = torch.cat(self.stored).unique(return_counts=True)
        return int(uses.max())


@dataclass(frozen=True)
class SecretPlaces(Sampler):
    """Shuffled or fixed batches of places, of which each unit draws one, independently and secretly.

    If units were batched by their position in the data, one more unit would move all those after it to other
    batches. Here it moves none, so the charges of the places also hold for adding or removing a unit. Units
    may share a place, so the batches vary in size.
    """

    of_places: Shuffle | Fixed
    places: int
    adjacency = ADD_OR_REMOVE
    description = "that of the places"  # the statement goes by `name`

    @property
    def name(self) -> str:  # type: ignore[override]
        """The name of the sampler that batches the places."""
        return self.of_places.name

    def batches(self, units: int, stream: Keystream, start: int) -> Iterator[Tensor]:
        """The units whose place is in each batch of places. Each call draws the places anew."""
        sorted_places, units_by_place = stream.integers(units, self.places).sort()
        for batch in self.of_places.batches(self.places, stream, start):
            firsts = torch.searchsorted(sorted_places, batch)
            counts = torch.searchsorted(sorted_places, batch, right=True) - firsts
            yield units_by_place[joined_ranges(firsts, counts)]

    def exposures(self, schedule: Schedule, start: int, stop: int) -> list[Exposure]:
        """A unit has one place, so it is exposed to the releases that one place is."""
        return self.of_places.exposures(schedule, start, stop)


SAMPLERS: dict[str, type[Sampler]] = {sampler.name: sampler for sampler in (Poisson, Cyclic, Shuffle, Fixed)}


def poisson_draw(units: int, rate: float, stream: Keystream) -> Tensor:
    """The int64 numbers in range(units) that are taken, each independently with probability `rate`.

    The gaps between taken units are geometric. Drawing the gaps takes time in proportion to the batch rather
    than the dataset.
    """
    if rate == 1 or units == 0:
        return torch.arange(units)
    gaps_at_once = int(1.1 * rate * units) + 16  # usually enough to pass the last unit
    taken = []
    last = -1.0
    while last < units - 1:
        # P(gap > k) = (1 - rate)^k, so this is the inverse of the geometric distribution function.
        gaps = np.floor(np.log(stream.uniform(gaps_at_once)) / math.log1p(-rate)) + 1
        taken.append(last + gaps.cumsum())
        last = float(taken[-1][-1])
    positions = np.concatenate(taken)
    return torch.from_numpy(positions[positions < units].astype(np.int64))
