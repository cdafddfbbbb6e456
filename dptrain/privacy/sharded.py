"""The mechanism where each rank holds one shard of the clipped sum, and adds the noise to that shard.

A unit is still computed and clipped whole, by one rank, so its norm covers every shard. Only the sum is
divided. Each coordinate is in exactly one shard, and so gets noise exactly once.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor

from dptrain.privacy.clipping import Clipped, Masks
from dptrain.privacy.compression import Compression
from dptrain.privacy.contribution import UnitGradients
from dptrain.privacy.layout import Layout
from dptrain.privacy.mechanism import Mechanism
from dptrain.privacy.noise import NoNoise
from dptrain.privacy.plan import Plan

BUCKET_SIZE = 1 << 22  # coordinates that are sent at once


class Collectives(Protocol):
    """How the ranks talk to each other. `Distributed` in distributed/ranks.py implements it."""

    rank: int
    count: int

    def highest(self, number: int) -> int:
        """The highest of all the ranks' numbers."""

    def sum(self, tensor: Tensor) -> None:
        """Replace `tensor`, in place, by its sum over all ranks."""

    def scattered_sum(self, parts: list[Tensor]) -> Tensor:
        """The sum over all ranks of their parts[rank]."""


class ShardedMechanism(Mechanism):
    """A mechanism whose updates are this rank's shards, laid out as `own`.

    Each parameter is flattened, padded to a multiple of the number of ranks, and cut into equal shards.
    Every rank is given a `noise_key`, and no two are given the same.
    """

    def __init__(
        self,
        plan: Plan,
        layout: Layout,
        own: Layout,
        compression: Compression,
        noise_key: bytes | None,
        ranks: Collectives,
    ) -> None:
        if plan.multiplier and noise_key is None:
            raise ValueError("a rank without a noise key would release its shard without noise")
        if compression.kept < layout.size:
            raise ValueError("a compression that chooses among all the coordinates cannot be sharded")
        super().__init__(plan, layout, compression, noise_key)
        self._own = own
        self._ranks = ranks
        self._buckets = buckets(layout.sizes)
        if ranks.rank != 0:  # the adaptive count is not sharded, so rank 0 alone noises it
            self._count_noise = NoNoise()

    def _clipped_sum(self, chunks: Iterable[list[UnitGradients]], masks: Masks) -> Tensor:
        """This rank's shard of the sum of all the ranks' clipped units, and then its own adaptive count."""
        total = self._own.zeros(extra=1)
        for gradients in chunks:
            self._add_round(self._clipped(gradients, masks, total), total)
            del gradients  # frees the chunk before the next is computed
        while self._add_round(None, total):  # a rank that has run out of units adds zeros
            pass
        return total

    def _add_round(self, clipped: Clipped | None, total: Tensor) -> bool:
        """Add one chunk of every rank to the shards. Returns whether any rank still had one."""
        if not self._ranks.highest(clipped is not None):
            return False
        start = 0
        for bucket in self._buckets:
            sums = [total.new_zeros(self._ranks.count, size) for size in self._own.sizes[bucket]]
            if clipped is not None:
                clipped.add_to(list(map(unpadded, sums, self.layout.shapes[bucket])), bucket)
            packed = sums[0] if len(sums) == 1 else torch.cat(sums, 1)  # [ranks, a shard of each tensor]
            for piece in packed.split(max(1, BUCKET_SIZE // self._ranks.count), 1):
                total[start : start + piece.shape[1]] += self._ranks.scattered_sum(list(piece))
                start += piece.shape[1]
            del sums, packed, piece  # frees the bucket before the next is made
        return True

    def _sum_kept(self, total: Tensor, kept: Tensor | None) -> None:
        """Only the count is left to sum over the ranks."""
        if self.plan.adaptive:
            self._ranks.sum(total[-1:])


def unpadded(shards: Tensor, shape: torch.Size) -> Tensor:
    """All the ranks' shards of a tensor, laid end to end, as a view in that tensor's shape."""
    return shards.view(-1)[: shape.numel()].view(shape)


def buckets(sizes: list[int]) -> list[slice]:
    """Runs of consecutive tensors of these sizes, each small enough to be held whole for a moment."""
    starts = []
    held = 0
    for position, size in enumerate(sizes):
        if position == 0 or held + size > BUCKET_SIZE:
            starts.append(position)
            held = 0
        held += size
    return [slice(start, stop) for start, stop in pairwise([*starts, len(sizes)])]
