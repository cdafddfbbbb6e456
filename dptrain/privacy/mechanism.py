"""The arithmetic of a step: clip, sum, add noise, divide, compress. Raw gradients never come out."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from dptrain.privacy.clipping import Clipped, Masks, Space
from dptrain.privacy.compression import Compression
from dptrain.privacy.contribution import UnitGradients
from dptrain.privacy.layout import Layout
from dptrain.privacy.noise import Noise, NoNoise
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream


class Mechanism:
    """Turns the gradients of a batch's units into one noised update.

    The sum is a flat vector [coordinates + 1]. Its last entry is the count by which adaptive clipping moves
    its bound, and stays 0 under the other rules.

    Args:
        plan: gives the clipping rule, the kind and scale of the noise, and the divisor.
        layout: where each parameter lies in the flat vector.
        compression: may choose public coordinates, and may make the update sparse.
        noise_key: the secret behind the noise. Of several ranks, exactly one has it.
        sum_ranks: replaces a tensor, in place, by its sum over all ranks.
    """

    def __init__(
        self,
        plan: Plan,
        layout: Layout,
        compression: Compression,
        noise_key: bytes | None,
        sum_ranks: Callable[[Tensor], None] = lambda total: None,
    ) -> None:
        self.plan = plan
        self.layout = layout
        self.compression = compression
        self.space = Space(plan.noise.order, tuple(layout.names), compression.released, layout.device)
        self.bound = torch.tensor(plan.rule.bound(self.space), dtype=torch.float32, device=layout.device)
        self._latest_step = 0
        self._latest_bound = self.bound
        self._noise: Noise = NoNoise()
        self._count_noise: Noise = NoNoise()
        if noise_key:
            self._noise = plan.noise_source(Keystream(noise_key, "gradient noise"), layout.device)
            self._count_noise = plan.noise_source(Keystream(noise_key, "count noise"), layout.device)
        self._sum_ranks = sum_ranks
        self.watch_norms: Callable[[Tensor], None] = lambda norms: None  # for privacy.insecure_logs alone
        # Makes the clipped sum. If memory runs out it may begin again, so `chunks` must bear a second pass.
        self.retrying: Callable[[Callable[[], Tensor]], Tensor] = lambda summing: summing()

    @property
    def variance(self) -> Tensor:
        """The noise's variance on one released coordinate of the latest update. It is public."""
        return self.plan.update_variance(self._latest_step, self._latest_bound)

    def release(self, step: int, chunks: Iterable[list[UnitGradients]]) -> Tensor:
        """The noised mean of this step's units, as a new float32 vector [coordinates].

        Each chunk has one entry for each parameter, with the gradients of some of the units. A step without
        units gets noise too, or it would show that the batch was empty.
        """
        plan = self.plan
        kept = self.compression.coordinates(step)
        total = self.retrying(lambda: self._clipped_sum(chunks, self._masks(kept)))
        coordinates = total[:-1]
        self._noise.add_to(coordinates, plan.noise_scale(step, self.bound))
        if plan.adaptive:
            self._count_noise.add_to(total[-1:], torch.full_like(self.bound, plan.count_scale(step)))
        self._sum_kept(total, kept)
        total.div_(plan.divisor)
        self._latest_step = step

        if plan.adaptive:
            self._latest_bound = self.bound.clone()
            self.bound.copy_(plan.adaptive.next_bound(self.bound, total[-1]))
        return self.compression.after_noise(coordinates)

    def _masks(self, kept: Tensor | None) -> Masks:
        if kept is None:
            return [None] * len(self.layout.names)
        return self.layout.views(self.layout.zeros().index_fill_(0, kept, 1.0))

    def _clipped_sum(self, chunks: Iterable[list[UnitGradients]], masks: Masks) -> Tensor:
        """The flat sum of this rank's clipped units, with the adaptive count as its last entry."""
        # The vector is new each step. If it were reused, whoever kept an update would see the next raw sum.
        total = self.layout.zeros(extra=1)
        sums = self.layout.views(total)
        for gradients in chunks:
            self._clipped(gradients, masks, total).add_to(sums)
            del gradients  # frees the chunk before the next is computed
        return total

    def _clipped(self, gradients: list[UnitGradients], masks: Masks, total: Tensor) -> Clipped:
        """The units' contributions. Their terms of the adaptive count are added to total[-1]."""
        gradients = self.compression.before_clipping(gradients)
        clipped = self.plan.rule.clip(gradients, masks, self.bound, self.space)
        if self.plan.adaptive:
            total[-1:] += self.plan.adaptive.centred_count(clipped.norms, self.bound)
        self.watch_norms(clipped.norms)
        return clipped

    def _sum_kept(self, total: Tensor, kept: Tensor | None) -> None:
        """Sum over the ranks. Coordinates outside a mask were not clipped: they are erased, not sent."""
        if kept is None:
            self._sum_ranks(total)
            return
        sent = torch.cat([total[kept], total[-1:]])
        self._sum_ranks(sent)
        total.zero_()
        total.index_copy_(0, kept, sent[:-1])
        total[-1:] = sent[-1:]
