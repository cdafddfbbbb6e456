"""From sampled examples or people to the sets of rows that are clipped as one."""

from typing import NamedTuple

import torch
from torch import Tensor

from dptrain.privacy.randomness import Keystream
from dptrain.privacy.whole_numbers import joined_ranges


class _Sets(NamedTuple):
    """Sets of row numbers, laid end to end: set i is rows[starts[i] : starts[i] + sizes[i]]."""

    rows: Tensor
    starts: Tensor
    sizes: Tensor


class Units:
    """The rows of each of the `count` examples or people that a sampler chooses from.

    `users` is int64 [rows], the person of each row, or None if each row is a unit. With `microbatches`, the
    sampled units are put into that many sets at random, and each set is clipped as one.
    """

    def __init__(self, rows: int, users: Tensor | None, microbatches: int | None) -> None:
        self._microbatches = microbatches
        self._people = None if users is None else _grouped_by(users, torch.arange(rows))
        self.count = rows if self._people is None else len(self._people.sizes)

    def rows(self, sampled: Tensor, stream: Keystream) -> list[Tensor]:
        """The row numbers of the `sampled` units, grouped into the sets that are clipped as one.

        A set is an example, a person or a microbatch. There is one tensor [sets, rows in each] for each size
        of set that occurs.
        """
        if self._people is None and self._microbatches is None:
            return [sampled[:, None]] if len(sampled) else []
        if self._people is None:
            rows = sampled
            sizes = torch.ones_like(sampled)
        else:
            sizes = self._people.sizes[sampled]
            rows = self._people.rows[joined_ranges(self._people.starts[sampled], sizes)]
        if self._microbatches is None:
            starts = sizes.cumsum(0) - sizes
        else:
            # Each unit draws its microbatch independently. If microbatches were cut from the batch in order,
            # one inserted unit would change them all.
            drawn = stream.integers(len(sampled), self._microbatches)
            _, microbatch_of_unit = drawn.unique(return_inverse=True)  # numbered without gaps
            rows, starts, sizes = _grouped_by(microbatch_of_unit.repeat_interleave(sizes), rows)
        return [rows[starts[sizes == size, None] + torch.arange(size)] for size in sizes.unique().tolist()]


def _grouped_by(owners: Tensor, rows: Tensor) -> _Sets:
    """One set for each owner, in the order of their numbers. owners[i] is the owner of rows[i]."""
    sizes = owners.bincount()  # `unique` would take four times the memory of `owners`
    sizes = sizes[sizes > 0]
    return _Sets(rows[owners.argsort(stable=True)], sizes.cumsum(0) - sizes, sizes)
