"""Recurrent layers and their cells, whose fused kernels vmap cannot run, written out as linear layers."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dptrain.gradients.rules.linear import Linear
from dptrain.gradients.rules.lstm import Recurrence, before_and_after
from dptrain.gradients.stacked import on_all_units

State = tuple[Tensor, ...]  # the hidden state, and for an LSTM the cell state
# The next state, from the linear layers' outputs for the input and the hidden state, and the present state.
Cell = Callable[[Tensor, Tensor, State], State]
Layer = Callable[[Tensor], Tensor]


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = (from_input + from_hidden).chunk(4, -1)
    cell = (forget_gate.sigmoid() * state[1]).addcmul(input_gate.sigmoid(), candidate.tanh())
    return output_gate.sigmoid() * cell.tanh(), cell


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    width = state[0].shape[-1]
    gates_i, new_i = from_input.split(2 * width, -1)
    gates_h, new_h = from_hidden.split(2 * width, -1)
    reset, update = (gates_i + gates_h).sigmoid().chunk(2, -1)
    new = new_i.addcmul(reset, new_h).tanh()
    return (new.addcmul(update, state[0] - new),)


def _tanh(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return ((from_input + from_hidden).tanh(),)


def _relu(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return ((from_input + from_hidden).relu(),)


LAYERS: dict[Any, Cell] = {torch.lstm: _lstm, torch.gru: _gru, torch.rnn_tanh: _tanh, torch.rnn_relu: _relu}
CELLS: dict[Any, Cell] = {
    torch.lstm_cell: _lstm,
    torch.gru_cell: _gru,
    torch.rnn_tanh_cell: _tanh,
    torch.rnn_relu_cell: _relu,
}


def cell(recorder: Any, func: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The next state that `func` returns, computed with F.linear, so that the rule for that applies."""
    if kwargs or len(args) != 6:
        return func(*args, **kwargs)
    inputs, before, input_weight, hidden_weight, input_bias, hidden_bias = args
    state = (before,) if isinstance(before, Tensor) else tuple(before)
    with recorder:
        from_input = F.linear(inputs, input_weight, input_bias)
        from_hidden = F.linear(state[0], hidden_weight, hidden_bias)
    state = CELLS[func](from_input, from_hidden, state)
    return state[0] if isinstance(before, Tensor) else state


def layer(recorder: Any, func: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The output sequence and the final states that `func` returns, computed time step by time step."""
    if kwargs or not isinstance(args[3], bool):  # a packed sequence, whose lengths depend on the data
        return func(*args, **kwargs)
    sequence, initial, weights, biased, layers, dropout, training, bidirectional, batch_first = args
    if isinstance(initial, Tensor):
        initial = (initial,)
    directions = 2 if bidirectional else 1
    per_cell = len(weights) // (layers * directions)
    final_states = []
    for depth in range(layers):
        if not batch_first:
            sequence = sequence.transpose(0, 1)
        outputs = []
        for index in range(depth * directions, (depth + 1) * directions):
            own_weights = weights[index * per_cell : (index + 1) * per_cell]
            state = [part[index] for part in initial]
            hidden, *state = _direction(
                recorder,
                LAYERS[func],
                sequence,
                state,
                own_weights,
                biased,
                backwards=index % directions == 1,
            )
            outputs.append(hidden)
            final_states.append(state)
        sequence = torch.cat(outputs, -1) if bidirectional else outputs[0]
        if not batch_first:  # before the dropout, so that its draws fall as they do in torch's own layer
            sequence = sequence.transpose(0, 1)
        sequence = F.dropout(sequence, dropout, training and depth < layers - 1)
    return sequence.contiguous(), *(torch.stack(parts) for parts in zip(*final_states, strict=True))


def written_out(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """What a layer's or a cell's `func` returns, by plain operations, for an engine that has no recorder."""
    rewrite = layer if func in LAYERS else cell
    return rewrite(_NoRecorder(), func, (), args, kwargs)


class _NoRecorder(nullcontext[None]):
    def knows(self, *tensors: Tensor | None) -> bool:
        return False


def _direction(
    recorder: Any,
    cell: Cell,
    sequence: Tensor,
    state: list[Tensor],
    weights: Sequence[Tensor],
    biased: bool,
    backwards: bool,
) -> State:
    """One layer's hidden states [rows, times, width] in one direction, and then its final state.

    `weights` are those of the input and of the hidden state, then their biases and an LSTM's projection, if
    there are any.
    """
    input_bias = weights[2] if biased else None
    hidden_bias = weights[3] if biased else None
    inner = [(weights[1], hidden_bias)]  # the weight and bias of each linear layer within the recurrence
    is_projected = len(weights) % 2 == 1
    if is_projected:
        inner.append((weights[-1], None))
    with recorder:
        from_inputs = F.linear(sequence, weights[0], input_bias)
        if not all(recorder.knows(*pair) for pair in inner):  # as under weight normalisation
            layers = [partial(F.linear, weight=weight, bias=bias) for weight, bias in inner]
            return _steps(cell, from_inputs, tuple(state), backwards, *layers)

    def all_units(from_inputs: Tensor, *state: Tensor) -> State:
        units, rows, times, _ = from_inputs.shape
        from_inputs = from_inputs.flatten(0, 1)
        state = tuple(part.flatten(0, 1) for part in state)
        if cell is _lstm and not is_projected:
            results = _lstm_steps(recorder, from_inputs, state, backwards, *inner[0])
        else:
            layers = [_at_each_time(recorder, *pair, units * rows, times) for pair in inner]
            results = _steps(cell, from_inputs, state, backwards, *layers)
        return tuple(part.unflatten(0, (units, rows)) for part in results)

    return on_all_units(all_units, recorder.any_unit, from_inputs, *state)


def _steps(
    cell: Cell,
    from_inputs: Tensor,
    state: State,
    backwards: bool,
    hidden: Layer,
    project: Layer | None = None,
) -> State:
    """The recurrence, over `from_inputs` [rows, times, gates]. Each row is on its own."""
    order = slice(None, None, -1 if backwards else 1)
    outputs = []
    for from_input in from_inputs.unbind(1)[order]:
        state = cell(from_input, hidden(state[0]), state)
        if project is not None:
            state = (project(state[0]), *state[1:])
        outputs.append(state[0])
    return torch.stack(outputs[order], 1), *state


def _lstm_steps(
    recorder: Any, from_inputs: Tensor, state: State, backwards: bool, weight: Tensor, bias: Tensor | None
) -> State:
    """`_steps` for all the units' rows. The hidden layer's outputs have the gradient of `from_inputs`."""
    matrix = recorder.real[id(weight)].detach()
    real_bias = recorder.real[id(bias)]
    added = matrix.new_zeros(len(matrix)) if real_bias is None else real_bias.detach()
    seen: list[Tensor] = []  # filled below, before the backward pass asks for it
    gates = recorder.tapped(
        _hidden_rule(weight, bias), seen.pop, from_inputs.flatten(0, 1), list(from_inputs.shape)
    )
    hiddens, cell = Recurrence.apply(gates.transpose(0, 1), *state, matrix, added, backwards)
    before, after = before_and_after(backwards)
    hidden_inputs = hiddens.detach()[before].transpose(0, 1)
    seen.append(hidden_inputs.clone(memory_format=torch.contiguous_format).flatten(0, 1))
    return hiddens[after].transpose(0, 1), hiddens[0 if backwards else -1], cell


def _at_each_time(recorder: Any, weight: Tensor, bias: Tensor | None, rows: int, times: int) -> Layer:
    """A linear layer for all the units' rows, whose calls at all the times count as one use.

    Each call adds its product to its own slice of one tensor of biases. The gradient of that tensor is thus
    the gradient of all the calls' outputs.
    """
    matrix = recorder.real[id(weight)].detach().T
    real_bias = recorder.real[id(bias)]
    start = matrix.new_zeros(matrix.shape[1]) if real_bias is None else real_bias.detach()
    seen: list[Tensor] = []
    biases = recorder.tapped(
        _hidden_rule(weight, bias),
        lambda: torch.stack(seen, 1).flatten(0, 1),
        start.expand(rows * times, -1),
        [rows, times, len(start)],
    )
    slices = biases.unbind(1)

    def call(inputs: Tensor) -> Tensor:
        # The first state is copied, since the model holds it and may change it.
        seen.append(inputs.detach() if seen else inputs.detach().clone())
        return torch.addmm(slices[len(seen) - 1], inputs, matrix)

    return call


def _hidden_rule(weight: Tensor, bias: Tensor | None) -> Linear:
    """A rule that is only asked for gradients. Its input is never read, so any tensor will do."""
    return Linear(input=weight, weight=weight, bias=bias)
