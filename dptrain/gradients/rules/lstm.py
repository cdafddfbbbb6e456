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
        states = cells[before], cells[after], squashed, hiddens[after]
        with torch.autocast(weight.device.type, enabled=False):
            for own_gates, hidden_before, *own in _each_time(backwards, gates, hiddens[before], *states):
                _forward(own_gates.addmm_(hidden_before, matrix), *own)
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
        of_gates = torch.empty_like(gates)
        before, after = before_and_after(ctx.backwards)
        tensors = of_hiddens[before], gates, of_gates, cells, squashed, of_hiddens[after]
        for of_hidden_before, own_gates, of_own_gates, *own in _each_time(not ctx.backwards, *tensors):
            _backward(own_gates, of_own_gates, *own, of_cell)
            of_hidden_before.addmm_(of_own_gates, weight)
        return of_gates, of_hiddens[-1 if ctx.backwards else 0], of_cell, None, None, None


def before_and_after(backwards: bool) -> tuple[slice, slice]:
    """Among the states [times + 1, ...], those that each time starts from, and those that it makes."""
    early = slice(None, -1)
    late = slice(1, None)
    return (late, early) if backwards else (early, late)


def _each_time(backwards: bool, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    times = list(zip(*tensors, strict=True))
    return times[::-1] if backwards else times


def _forward(gates: Tensor, cell: Tensor, next_cell: Tensor, squashed: Tensor, hidden: Tensor) -> None:
    """One time step. It activates `gates` in place, and writes the last three tensors."""
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    torch.mul(forget_gate.sigmoid_(), cell, out=next_cell).addcmul_(input_gate.sigmoid_(), candidate.tanh_())
    torch.mul(output_gate.sigmoid_(), torch.tanh(next_cell, out=squashed), out=hidden)


def _backward(*tensors: Tensor) -> None:
    """One time step. It writes `of_gates`, and turns `of_cell` into the gradient of the cell state before."""
    gates, of_gates, cell, squashed, of_hidden, of_cell = tensors
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
    by_gate = of_gates.chunk(4, 1)
    of_cell.addcmul_(of_hidden, _tanh_backward(output_gate, squashed))
    _sigmoid_backward(of_cell * candidate, input_gate, grad_input=by_gate[0])
    _sigmoid_backward(of_cell * cell, forget_gate, grad_input=by_gate[1])
    _tanh_backward(of_cell * input_gate, candidate, grad_input=by_gate[2])
    _sigmoid_backward(of_hidden * squashed, output_gate, grad_input=by_gate[3])
    of_cell.mul_(forget_gate)
