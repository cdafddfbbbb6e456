"""The arithmetic of a step: clip, sum, add noise, divide, compress. Raw gradients never come out."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from dptrain.privacy.clipping import Clipped, Masks, Space
from dptrain.privacy.compression import Compression
from dptrain.privacy.contribution import UnitGradients
from dptrain.privacy.layout import Layout
from dptrain.privacy.noise import NoNoise
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream


class Mechanism:
    """With several ranks, exactly one is given a `noise_key`, and `sum_ranks` adds up in place over all."""

    def __init__(
        self,
        plan: Plan,
        layout: Layout,
        compression: Compression,
        noise_key: bytes | None,
        sum_ranks: Callable[[Tensor], None] = lambda total: None,
    ) -> None:
        self.plan, self.layout, self.compression = plan, layout, compression
        self.space = Space(plan.noise.order, tuple(layout.names), compression.released, layout.device)
        self.bound = torch.tensor(plan.rule.bound(self.space), dtype=torch.float32, device=layout.device)
        self._latest = 0, self.bound  # the step and the bound of the latest update
        self._noise, self._count_noise = (
            plan.noise_source(Keystream(noise_key, purpose), layout.device) if noise_key else NoNoise()
            for purpose in ("gradient noise", "count noise")
        )
        self._sum_ranks = sum_ranks
        self.watch_norms: Callable[[Tensor], None] = lambda norms: None  # for privacy.insecure_logs alone

    @property
    def variance(self) -> Tensor:
        """The noise's variance on one released coordinate of the latest update. It is public."""
        return self.plan.update_variance(*self._latest)

    def release(self, step: int, chunks: Iterable[list[UnitGradients]]) -> Tensor:
        """The noised mean of this step's units, as a new flat vector. A step without units gets noise too."""
        plan, kept = self.plan, self.compression.coordinates(step)
        total = self._clipped_sum(chunks, self._masks(kept))
        self._noise.add_to(total[:-1], plan.noise_scale(step, self.bound))
        if plan.adaptive:
            self._count_noise.add_to(total[-1:], torch.full_like(self.bound, plan.count_scale(step)))
        self._sum_kept(total, kept)
        update = total.div_(plan.divisor)
        self._latest = step, self.bound.clone()

        if plan.adaptive:
            self.bound.copy_(plan.adaptive.next_bound(self.bound, update[-1]))
        return self.compression.after_noise(update[:-1])

    def _masks(self, kept: Tensor | None) -> Masks:
        if kept is None:
            return [None] * len(self.layout.names)
        return self.layout.views(self.layout.zeros().index_fill_(0, kept, 1.0))

    def _clipped_sum(self, chunks: Iterable[list[UnitGradients]], masks: Masks) -> Tensor:
        """The flat sum of this rank's clipped units, with the adaptive count as its last entry."""
        # A new vector, since whoever keeps an update must not see the next raw sum in it.
        total = self.layout.zeros(extra=1)
        sums = self.layout.views(total)
        for gradients in chunks:
            self._clipped(gradients, masks, total[-1:]).add_to(sums)
            del gradients  # frees the chunk before the next is computed
        return total

    def _clipped(self, gradients: list[UnitGradients], masks: Masks, count: Tensor) -> Clipped:
        """The units' contributions. Their terms of the adaptive count are added to `count`."""
        gradients = self.compression.before_clipping(gradients)
        clipped = self.plan.rule.clip(gradients, masks, self.bound, self.space)
        if self.plan.adaptive:
            count += self.plan.adaptive.centred_count(clipped.norms, self.bound)
        self.watch_norms(clipped.norms)
        return clipped

    def _sum_kept(self, total: Tensor, kept: Tensor | None) -> None:
        """Sum over the ranks. Coordinates outside a mask were not clipped: they are erased, not sent."""
        if kept is None:
            self._sum_ranks(total)
            return
        sent = torch.cat([total[kept], total[-1:]])
        self._sum_ranks(sent)
        total.zero_().index_copy_(0, kept, sent[:-1])[-1:] = sent[-1:]
