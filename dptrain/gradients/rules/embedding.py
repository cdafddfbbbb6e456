"""The fast engine's rule for F.embedding, and the other look-ups that are made of it."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.forms.embedding_tables import Lookup, summed_by_id
from dptrain.gradients.lookups import BoundedLookups
from dptrain.gradients.rules.rule import Rule
from dptrain.privacy.contribution import Dense, UnitGradients


class Embedding(Rule):
    """The rule for a table look-up. It does not apply with `max_norm` or `scale_grad_by_freq`."""

    axes = 0

    def __init__(
        self,
        input: Tensor,
        weight: Tensor,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> None:
        self.input = input
        self.weight = weight
        self._padding = None if padding_idx is None else padding_idx % len(weight)
        self.applies = max_norm is None and not scale_grad_by_freq

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """The table's rows [ids, width] for flat ids."""
        assert weight is not None
        return F.embedding(inputs, weight)

    def weight_gradients(
        self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size
    ) -> UnitGradients:
        """The gradients of the table rows that each unit used, or of a small table whole. Padding gets 0."""
        if self._padding is not None:
            gradient = torch.where((inputs == self._padding)[:, None], 0.0, gradient)
        ids = inputs.long().reshape(units, -1)
        rows = gradient.reshape(units, -1, shape[1])
        if shape[0] <= ids.shape[1]:
            return Dense(summed_by_id(ids, rows, shape[0]))
        return Lookup(ids, rows, shape)


def indexed_table(recorder: Any, func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
    """table[ids] for a parameter [rows, width], as F.embedding."""
    table, ids = args
    is_lookup = isinstance(ids, Tensor) and ids.dtype in (torch.int32, torch.int64) and table.ndim == 2
    if not (is_lookup and recorder.knows(table)):
        return func(*args)
    with recorder, BoundedLookups():
        return F.embedding(torch.where(ids < 0, ids + len(table), ids).to(table.device), table)


def embedding_bag(recorder: Any, func: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
    """F.embedding_bag, which vmap would run unit by unit, as F.embedding and a reduction over each bag."""
    with recorder, BoundedLookups():
        return _bags(*args, **kwargs)


def _bags(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """[bags, width], from ids [bags, length], or from flat ids and the `offsets` at which the bags start."""
    rows = F.embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[..., None]
    # `members` [bags, length] says which of the `rows` [bags or 1, length, width] are in each bag.
    members = torch.ones_like(input, dtype=torch.bool)
    if padding_idx is not None:
        members = input != padding_idx % len(weight)
    if offsets is not None:
        ends = offsets[1:] if include_last_offset else F.pad(offsets[1:], (0, 1), value=len(input))
        places = torch.arange(len(input), device=input.device)
        members = members & (offsets[: len(ends), None] <= places) & (places < ends[:, None])
        rows = rows[None]
    counts = members.sum(1, keepdim=True)
    if mode == "max":
        return torch.where(counts > 0, torch.where(members[..., None], rows, -torch.inf).max(1).values, 0.0)
    sums = (members[:, None].to(rows.dtype) @ rows)[:, 0]
    return sums / counts.clamp(min=1) if mode == "mean" else sums
