"""The fast engine's rule for a mixture of experts, whose matrices are applied by one grouped product."""

import math
from typing import Any

import torch
from torch import Tensor

from dptrain.gradients.forms.outer import gram_is_cheaper
from dptrain.gradients.forms.routed import Routed
from dptrain.gradients.products import as_factors, linear
from dptrain.gradients.replay.recording import one_step
from dptrain.gradients.rules.rule import Rule
from dptrain.privacy.contribution import Dense, UnitGradients


class Experts(Rule):
    """The rule for F.grouped_mm on rows that are sorted by expert, with matrices [experts, in, out].

    `offs` says where each expert's rows end. Rows past the last end belong to no expert, and give zeros.
    """

    axes = 1
    takes_16_bits = True

    def __init__(
        self, input: Tensor, weight: Tensor, offs: Tensor | None = None, *more: object, **options: object
    ) -> None:
        self.input = input
        self.weight = weight
        self._transposed = True  # whether the parameter is [experts, in, out]
        plain = all(option is None for option in (*more, *options.values()))
        self.applies = plain and offs is not None and (input.ndim, weight.ndim) == (2, 3)
        if self.applies and offs is not None:
            experts = (torch.arange(len(input), device=input.device)[:, None] >= offs).sum(1)
            self.by_row = [experts]

    def use_transpose(self, parameter: Tensor) -> None:
        """Take the parameter [experts, out, in], and transpose it here."""
        self.weight = parameter
        self._transposed = False

    def forward(self, inputs: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        """[rows, out]: each of the inputs [rows, in] times its own expert's matrix."""
        assert weight is not None
        matrices = weight.detach() if self._transposed else weight.detach().mT
        kind = inputs.device.type
        self._dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else inputs.dtype
        return _Products.apply(inputs.to(self._dtype), matrices, self.by_row[0]).to(inputs.dtype)

    def weight_gradients(
        self, inputs: Tensor, gradient: Tensor, units: int, shape: torch.Size
    ) -> UnitGradients:
        """The gradients [units, *shape], factored or written out, whichever is cheaper."""
        experts = self.by_row[0].reshape(units, -1)
        inputs, gradient = as_factors(inputs, gradient.to(self._dtype))
        a = inputs.reshape(*experts.shape, -1)
        g = torch.where(experts[..., None] < shape[0], gradient.reshape(*experts.shape, -1), 0.0)
        if self._transposed:
            a, g = g, a
        routed = Routed(a, g, experts.clamp(max=shape[0] - 1), shape)
        # Writing them out multiplies every position for every expert.
        return routed if gram_is_cheaper(a.shape[1] // shape[0], *shape[1:]) else Dense(routed.dense())


class _Products(torch.autograd.Function):
    """Each row [rows, in] times its expert's matrix. The backward pass does so with the transposes."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, matrices: Tensor, experts: Tensor) -> Tensor:
        ctx.save_for_backward(matrices, experts)
        return _products(inputs, matrices, experts)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        matrices, experts = ctx.saved_tensors
        return _Products.apply(gradients[0], matrices.mT, experts), None, None


@one_step
def _products(inputs: Tensor, matrices: Tensor, experts: Tensor) -> Tensor:
    matrices = matrices.to(inputs.dtype)
    if not inputs.is_cpu:
        return _in_blocks(inputs, matrices, experts)
    ordered, order = experts.sort(stable=True)
    counts = ordered.bincount(minlength=len(matrices) + 1).tolist()
    *parts, unrouted = inputs.index_select(0, order).split(counts)
    outputs = [linear(part, matrix.T, None) for part, matrix in zip(parts, matrices, strict=True)]
    outputs.append(unrouted.new_zeros(len(unrouted), matrices.shape[2]))
    return torch.cat(outputs).index_select(0, order.argsort())


def _in_blocks(inputs: Tensor, matrices: Tensor, experts: Tensor) -> Tensor:
    """The products in shapes that do not depend on the routing, which the host would have to wait for.

    The rows are dealt into blocks of one size, each for one expert. Twice as many blocks as there are experts
    always suffice, so this is twice the arithmetic.
    """
    device = inputs.device
    groups = len(matrices) + 1  # the last group is the rows without an expert
    blocks = 2 * groups
    size = math.ceil(len(inputs) / groups)  # the rows of a block
    row_counts = experts.new_zeros(groups).scatter_add_(0, experts, torch.ones_like(experts))
    block_counts = (row_counts + size - 1) // size
    block_ends = block_counts.cumsum(0)
    ordered, order = experts.sort(stable=True)
    # How far each group's first row moves, from its place among the sorted rows to the start of its blocks.
    shifts = (block_ends - block_counts) * size - (row_counts.cumsum(0) - row_counts)
    slots = torch.empty_like(order)  # each row's place among all the blocks' rows
    slots.scatter_(0, order, torch.arange(len(order), device=device) + shifts[ordered])
    owners = (torch.arange(blocks, device=device)[:, None] >= block_ends[:-2]).sum(1)  # each block's expert

    dealt = inputs.new_zeros(blocks * size, inputs.shape[1]).index_copy_(0, slots, inputs)
    outputs = (dealt.view(blocks, size, -1) @ matrices.index_select(0, owners)).flatten(0, 1)
    return torch.where(experts[:, None] < len(matrices), outputs.index_select(0, slots), 0.0)
