"""An LSTM's recurrence with its backward pass written out, which takes fewer operations than autograd's."""

from typing import Any

import torch
from torch import Tensor

_sigmoid_backward = torch.ops.aten.sigmoid_backward
_tanh_backward = torch.ops.aten.tanh_backward


class Recurrence(torch.autograd.Function):
    """The hidden states [times + 1, rows, width], the initial one included, and the final cell state.

    The gates get `inputs` [times, rows, 4 x width] + `bias` + hidden state @ `weight`.T. The bias and the
    weight get no gradient here. Each row is on its own. Going `backwards`, the initial state comes last.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, bias: Tensor, backwards: bool
    ) -> tuple[Tensor, Tensor]:
        """Run the recurrence in the weight's type, and keep the gates after their activations."""
        gates = torch.add(inputs, bias, out=weight.new_empty(inputs.shape))
        hiddens = gates.new_empty(len(gates) + 1, *hidden.shape)
        cells = gates.new_empty(len(gates) + 1, *hidden.shape)
        squashed = torch.empty_like(cells[1:])  # the tanh of each new cell state
        before, after = before_and_after(backwards)
        initial = -1 if backwards else 0
        final = 0 if backwards else -1
        hiddens[initial] = hidden
        cells[initial] = cell
        matrix = weight.T.contiguous()
        by_gate = (gates, gates[..., : 2 * hidden.shape[1]], *gates.chunk(4, 2))
        states = hiddens[before], cells[before], cells[after], squashed, hiddens[after]
        with torch.autocast(weight.device.type, enabled=False):
            for own in _each_time(backwards, *by_gate, *states):
                _forward(matrix, *own)
        ctx.save_for_backward(gates, cells[before], squashed, weight)
        ctx.backwards = backwards
        return hiddens, cells[final].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients of the inputs, which are also those of the gates, and of the initial states."""
        gates, cells, squashed, weight = ctx.saved_tensors
        # Here and below, `of_x` is the gradient of x.
        of_hiddens = gradients[0].clone(memory_format=torch.contiguous_format)
        of_cell = gradients[1].clone(memory_format=torch.contiguous_format)
        of_gates, through_hidden = _derivatives(gates, cells, squashed)
        by_gate = of_gates.unflatten(2, (4, -1))
        forget_gates = gates.chunk(4, 2)[1]
        before, after = before_and_after(ctx.backwards)
        tensors = of_gates, by_gate[:, :, :3], by_gate[:, :, 3], through_hidden, forget_gates
        for own in _each_time(not ctx.backwards, *tensors, of_hiddens[after], of_hiddens[before]):
            _backward(weight, of_cell, *own)
        return of_gates, of_hiddens[-1 if ctx.backwards else 0], of_cell, None, None, None


def before_and_after(backwards: bool) -> tuple[slice, slice]:
    """Among the states [times + 1, ...], those that each time starts from, and those that it makes."""
    early = slice(None, -1)
    late = slice(1, None)
    return (late, early) if backwards else (early, late)


def _each_time(backwards: bool, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    times = list(zip(*(tensor.unbind() for tensor in tensors), strict=True))
    return times[::-1] if backwards else times


def _forward(matrix: Tensor, gates: Tensor, first_two_gates: Tensor, *tensors: Tensor) -> None:
    """One time step. It activates `gates` in place, and writes the last three tensors."""
    input_gate, forget_gate, candidate, output_gate, hidden, cell, next_cell, squashed, next_hidden = tensors
    gates.addmm_(hidden, matrix)
    first_two_gates.sigmoid_()
    torch.mul(forget_gate, cell, out=next_cell).addcmul_(input_gate, candidate.tanh_())
    torch.mul(output_gate.sigmoid_(), torch.tanh(next_cell, out=squashed), out=next_hidden)


def _derivatives(gates: Tensor, cells: Tensor, squashed: Tensor) -> tuple[Tensor, Tensor]:
    """What the backward pass needs that does not wait for a later time, for all the times at once.

    The first is like `gates`: the derivatives, for each gate before its activation, of the next cell state,
    or for the output gate, of the next hidden state. The second is that hidden state's for that cell state.
    """
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 2)
    derivatives = torch.empty_like(gates)
    by_gate = derivatives.chunk(4, 2)
    _sigmoid_backward(candidate, input_gate, grad_input=by_gate[0])
    _sigmoid_backward(cells, forget_gate, grad_input=by_gate[1])
    _tanh_backward(input_gate, candidate, grad_input=by_gate[2])
    _sigmoid_backward(squashed, output_gate, grad_input=by_gate[3])
    return derivatives, _tanh_backward(output_gate, squashed)


def _backward(weight: Tensor, of_cell: Tensor, of_gates: Tensor, *tensors: Tensor) -> None:
    """One time step. It turns the gates' derivatives into their gradients, and moves `of_cell` one back."""
    of_first_three_gates, of_output_gate, through_hidden, forget_gate, of_hidden, of_hidden_before = tensors
    of_cell.addcmul_(of_hidden, through_hidden)
    of_first_three_gates.mul_(of_cell[:, None])
    of_output_gate.mul_(of_hidden)
    of_cell.mul_(forget_gate)
    of_hidden_before.addmm_(of_gates, weight)
