"""nn.RNN, nn.GRU and nn.LSTM, whose fused kernels vmap cannot run, written out as linear layers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

State = tuple[Tensor, ...]


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = (from_input + from_hidden).chunk(4, -1)
    cell = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    (reset_i, update_i, new_i), (reset_h, update_h, new_h) = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    update = (update_i + update_h).sigmoid()
    return ((1 - update) * (new_i + (reset_i + reset_h).sigmoid() * new_h).tanh() + update * state[0],)


CELLS: dict[Callable[..., Any], Callable[[Tensor, Tensor, State], State]] = {
    torch.lstm: _lstm,
    torch.gru: _gru,
    torch.rnn_tanh: lambda from_input, from_hidden, state: ((from_input + from_hidden).tanh(),),
    torch.rnn_relu: lambda from_input, from_hidden, state: ((from_input + from_hidden).relu(),),
}


def recurrent(recorder: Any, func: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The output sequence and final states that `func` returns, computed step by step with F.linear.

    The recorder sees those calls, so the rule for linear layers applies to them.
    """
    if kwargs or not isinstance(args[3], bool):  # a packed sequence, whose lengths depend on the data
        return func(*args, **kwargs)
    sequence, initial, weights, biased, layers, dropout, training, bidirectional, batch_first = args
    initial = (initial,) if isinstance(initial, Tensor) else initial
    directions = 2 if bidirectional else 1
    weights_per_cell = len(weights) // (layers * directions)
    time_axis = 1 if batch_first else 0
    final_states = []
    with recorder:
        for layer in range(layers):
            outputs = []
            for index in range(layer * directions, (layer + 1) * directions):
                backwards = index % directions == 1
                cell_weights, state = (
                    weights[index * weights_per_cell : (index + 1) * weights_per_cell],
                    tuple(part[index] for part in initial),
                )
                hidden, state = _run_sequence(
                    CELLS[func],
                    sequence.flip(time_axis) if backwards else sequence,
                    time_axis,
                    state,
                    cell_weights,
                    biased,
                )
                outputs.append(hidden.flip(time_axis) if backwards else hidden)
                final_states.append(state)
            sequence = F.dropout(torch.cat(outputs, -1), dropout, training and layer < layers - 1)
    return sequence, *(torch.stack(parts) for parts in zip(*final_states, strict=True))


def _run_sequence(
    cell: Callable[[Tensor, Tensor, State], State],
    sequence: Tensor,
    time_axis: int,
    state: State,
    weights: Sequence[Tensor],
    biased: bool,
) -> tuple[Tensor, State]:
    """The hidden states at all times, and the final state, of one layer in one direction.

    `weights` are those of the input and of the hidden state, then their biases and an LSTM's projection, if
    there are any.
    """
    input_bias, hidden_bias = weights[2:4] if biased else (None, None)
    hidden = []
    for from_input in F.linear(sequence, weights[0], input_bias).unbind(time_axis):
        state = cell(from_input, F.linear(state[0], weights[1], hidden_bias), state)
        if len(weights) % 2:
            state = (F.linear(state[0], weights[-1]), *state[1:])
        hidden.append(state[0])
    return torch.stack(hidden, time_axis), state
