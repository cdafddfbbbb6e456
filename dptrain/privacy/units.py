"""From sampled examples or people to the sets of rows that are clipped as one."""

import torch
from torch import Tensor

from dptrain.privacy.randomness import Keystream


class Units:
    """The rows of each of the `count` examples or people that a sampler chooses from."""

    def __init__(self, rows: int, users: Tensor | None, microbatches: int | None) -> None:
        self._microbatches = microbatches
        self._people = None if users is None else _sorted_by(users, torch.arange(rows))
        self.count = rows if self._people is None else len(self._people[1])

    def rows(self, sampled: Tensor, stream: Keystream) -> list[Tensor]:
        """The row numbers of the `sampled` units, grouped into the sets that are clipped as one.

        A set is an example, a person or a microbatch. There is one tensor [sets, rows in each] for each size
        of set that occurs.
        """
        if self._people is None and self._microbatches is None:
            return [sampled[:, None]] if len(sampled) else []
        rows, sizes = sampled, torch.ones_like(sampled)
        if self._people is not None:
            by_person, starts, counts = self._people
            sizes = counts[sampled]
            shifts = starts[sampled] - (sizes.cumsum(0) - sizes)
            rows = by_person[torch.arange(int(sizes.sum())) + shifts.repeat_interleave(sizes)]
        starts = sizes.cumsum(0) - sizes
        if self._microbatches is not None:
            # Each unit draws its microbatch independently. If microbatches were cut from the batch in order,
            # one inserted unit would change them all.
            buckets = stream.integers(len(sampled), self._microbatches)
            rows, starts, sizes = _sorted_by(buckets.repeat_interleave(sizes), rows)
        return [rows[starts[sizes == size, None] + torch.arange(size)] for size in sizes.unique().tolist()]


def _sorted_by(owners: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows sorted by owner, where each owner's rows start, and how many there are."""
    counts = owners.unique(return_counts=True)[1]
    return rows[owners.argsort(stable=True)], counts.cumsum(0) - counts, counts
