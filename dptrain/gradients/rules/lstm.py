"""An LSTM's recurrence with its backward pass written out, which takes half the operations of autograd's."""

from typing import Any

import torch
from torch import Tensor

_sigmoid_backward, _tanh_backward = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward


class Recurrence(torch.autograd.Function):
    """The hidden states [times + 1, rows, width], the first included, and the last cell state [rows, width].

    `inputs` [times, rows, 4 x width] are all that the gates get apart from hidden state @ `weight`.T. The
    weight gets no gradient here. Each row is on its own.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the recurrence in the weight's type, and keep the gates after their activations."""
        gates = inputs.to(weight.dtype, copy=True, memory_format=torch.contiguous_format)
        hiddens, cells, squashed = (gates.new_empty(len(gates) + 1, *hidden.shape) for _ in range(3))
        hiddens[0], cells[0] = hidden, cell
        h, c, matrix = hiddens.unbind(), cells.unbind(), weight.T.contiguous()
        each_time = zip(gates, *gates.chunk(4, 2), squashed, strict=False)
        for time, (all_four, input_gate, forget_gate, candidate, output_gate, tanh) in enumerate(each_time):
            all_four.addmm_(h[time], matrix)
            torch.mul(forget_gate.sigmoid_(), c[time], out=c[time + 1])
            c[time + 1].addcmul_(input_gate.sigmoid_(), candidate.tanh_())
            torch.mul(output_gate.sigmoid_(), torch.tanh(c[time + 1], out=tanh), out=h[time + 1])
        ctx.save_for_backward(gates, cells, squashed[:-1], weight)
        return hiddens, cells[-1].clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients of the inputs, which are also those of the gates, and of the first states."""
        (gates, cells, squashed, weight), (of_hiddens, of_cell) = ctx.saved_tensors, gradients
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 2)
        # The cell state's derivatives by three gates, and the hidden state's by the fourth and by the cell.
        of_gates = torch.empty_like(gates)
        by_gate = of_gates.chunk(4, 2)
        _sigmoid_backward(candidate, input_gate, grad_input=by_gate[0])
        _sigmoid_backward(cells[:-1], forget_gate, grad_input=by_gate[1])
        _tanh_backward(input_gate, candidate, grad_input=by_gate[2])
        _sigmoid_backward(squashed, output_gate, grad_input=by_gate[3])
        by_cell, by_three = _tanh_backward(output_gate, squashed), of_gates.unflatten(2, (4, -1))[:, :, :3]

        of_hidden = of_hiddens[-1]
        each_time = zip(of_hiddens, of_gates, by_three, by_gate[3], by_cell, forget_gate, strict=False)
        for of_earlier, all_four, three, fourth, through_cell, forget in reversed(list(each_time)):
            of_cell = of_cell.addcmul(of_hidden, through_cell)
            three.mul_(of_cell[:, None])
            fourth.mul_(of_hidden)
            of_hidden, of_cell = of_earlier.addmm(all_four, weight), of_cell.mul_(forget)
        return of_gates, of_hidden, of_cell, None
