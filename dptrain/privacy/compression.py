"""Sparse updates. Nothing here chooses coordinates by looking at an un-noised private sum."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dptrain.privacy.contribution import Dense, UnitGradients
from dptrain.privacy.layout import Layout


class Compression:
    """The base class, which compresses nothing. `share` is the part of each tensor that a variant keeps.

    Each variant overrides one of three hooks, and each hook is private for a reason of its own:

        coordinates      chooses from public values alone. The other coordinates are never released.
        before_clipping  changes each unit's gradient by itself, and the clipping then bounds the result.
        after_noise      sees only the noised update, so it is post-processing.
    """

    def __init__(self, layout: Layout, share: float = 1.0) -> None:
        self._layout = layout
        # At least one coordinate of each tensor is kept, or small biases would never train.
        self._counts = [min(size, max(1, math.ceil(share * size - 1e-9))) for size in layout.sizes]
        self.released = layout.size  # coordinates that are clipped, noised and sent between ranks
        self.kept = layout.size  # coordinates of the update that may be other than zero
        self.state: dict[str, Tensor] = {}  # made of noised or public values only; checkpointed

    def coordinates(self, step: int) -> Tensor | None:
        """The public choice of flat indices to release at this step, or None for all."""
        return None

    def before_clipping(self, gradients: list[UnitGradients]) -> list[UnitGradients]:
        """The per-unit gradients to clip, one entry per parameter. By default they are unchanged."""
        return gradients

    def after_noise(self, update: Tensor) -> Tensor:
        """The flat update to apply, given the noised one. By default it is unchanged."""
        return update

    @property
    def update_bytes(self) -> int:
        """The size of one update in bytes.

        It counts the float32 values and, if a receiver cannot know their positions, the smaller of int32
        indices and a bitmap.
        """
        value_bytes = 4 * self.kept
        if self.kept == self.released:
            return value_bytes
        index_bytes = 4 * self.kept
        bitmap_bytes = math.ceil(self.released / 8)
        return value_bytes + min(index_bytes, bitmap_bytes)

    def _largest(self, scores: Tensor, stable: bool = False) -> Tensor:
        """The flat indices of each tensor's largest scores.

        If `stable`, the scores alone decide the order, and the first of those that tie is taken.
        """
        parts = scores.split(self._layout.sizes)
        starts = np.cumsum([0, *self._layout.sizes]).tolist()
        chosen = zip(parts, self._counts, starts, strict=False)
        return torch.cat([_top_indices(part, count, stable) + start for part, count, start in chosen])


class TopK(Compression):
    """Keeps the largest coordinates of the noised update. That is post-processing, so it costs no privacy.

    With error feedback, the other coordinates are carried over to the next step.
    """

    def __init__(self, layout: Layout, share: float, error_feedback: bool) -> None:
        super().__init__(layout, share)
        self.kept = sum(self._counts)
        if error_feedback:
            self.state["residual"] = layout.zeros()

    def after_noise(self, update: Tensor) -> Tensor:
        """The flat update plus any residual, zeroed outside each tensor's largest coordinates.

        `update` may be overwritten.
        """
        if self.kept == self.released:
            return update
        if "residual" in self.state:
            update = self.state["residual"].add_(update)
        largest = self._largest(update.abs())
        sparse = torch.zeros_like(update).index_copy_(0, largest, update[largest])
        update.index_fill_(0, largest, 0.0)
        return sparse


class SampleTopK(Compression):
    """Keeps each unit's largest coordinates, before clipping. Which they are is private, so all get noise."""

    def before_clipping(self, gradients: list[UnitGradients]) -> list[UnitGradients]:
        """The gradients written out, with each unit's smaller coordinates of each parameter set to zero."""
        pairs = zip(gradients, self._counts, strict=True)
        return [_keep_largest(gradient, count) for gradient, count in pairs]


class ScoreMask(Compression):
    """The coordinates with the largest public scores, chosen anew every `refresh` steps."""

    def __init__(self, layout: Layout, share: float, scores: Callable[[], Tensor], refresh: int) -> None:
        super().__init__(layout, share)
        self.released = sum(self._counts)
        self.kept = self.released
        self._scores = scores
        self._refresh = refresh
        self._chosen: Tensor | None = None

    def coordinates(self, step: int) -> Tensor:
        """The flat indices of each tensor's highest scores, as of the latest refresh."""
        if self._chosen is None or step % self._refresh == 0:
            # Ranks must choose the same coordinates in the same order, and CUDA's topk promises neither.
            scores = self._scores()
            self._chosen = self._largest(scores, stable=scores.is_cuda)
        return self._chosen


class FixedMask(Compression):
    """The coordinates at which a public flat mask is not zero."""

    def __init__(self, layout: Layout, mask: Tensor) -> None:
        super().__init__(layout)
        self._chosen = mask.nonzero()[:, 0]
        self.released = len(self._chosen)
        self.kept = self.released

    def coordinates(self, step: int) -> Tensor:
        """The flat indices of the mask, which are the same at every step."""
        return self._chosen


def _top_indices(scores: Tensor, count: int, stable: bool) -> Tensor:
    if stable:
        return scores.argsort(descending=True, stable=True)[:count]
    return scores.topk(count, sorted=False).indices


def _keep_largest(gradient: UnitGradients, count: int) -> UnitGradients:
    """The gradients with all but each unit's `count` largest coordinates set to zero.

    Coordinates that tie with the smallest kept one stay too. So does NaN, so that clipping drops the unit.
    """
    values = gradient.dense()
    magnitudes = values.abs()
    flat = magnitudes.reshape(len(values), -1)
    dropped = flat.shape[1] - count
    if flat.device.type == "cpu":  # NumPy selects with vector instructions, several times faster
        smallest = torch.from_numpy(np.partition(flat.numpy(), dropped, axis=1)[:, dropped])
    else:
        smallest = flat.topk(count, sorted=False).values.amin(1)
    thresholds = smallest.view(-1, *[1] * (values.ndim - 1))  # [units, 1, ..., 1]
    is_kept = magnitudes.ge_(thresholds)
    return Dense(values.mul_(is_kept))  # multiplying by 0 leaves a NaN as it is
