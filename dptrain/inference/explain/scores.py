"""A table model as a function from its inputs to the numbers that `predict` writes, for explanations."""

import torch
from torch import Tensor

from dptrain.data.records.reference_row import ReferenceRow
from dptrain.data.rows import INPUT
from dptrain.errors import DptrainError
from dptrain.models.network import Network
from dptrain.objectives.objective import Scorer
from dptrain.objectives.supervised import OutputVector
from dptrain.user_text import quoted

NUMBERS_AT_ONCE = 2**20  # the most inputs in one batch of made-up rows, which then fits a CPU's cache
_MOST_LISTED = 12  # scores, in an error


class Scores:
    """`names` are the prediction's numeric columns. The module must be in eval mode, without gradients."""

    def __init__(self, objective: Scorer, network: Network, reference: ReferenceRow) -> None:
        self._objective = objective
        self._network = network
        self._device = next(network.module.parameters(), torch.empty(0)).device
        columns = objective.columns(network)
        count = self(reference.inputs[None]).shape[1]
        self.names = columns[len(columns) - count :]

    def __call__(self, inputs: Tensor) -> Tensor:
        """float64 [rows, names] on the CPU, for inputs [rows, model inputs]."""
        objective = self._objective
        network = self._network
        batch = {INPUT: inputs.to(self._device)}
        if isinstance(objective, OutputVector):
            return objective.scores(objective.final_outputs(network, batch).cpu().double(), network.encoding)
        lines = objective.predict(network, batch)
        numbers = [[cell for cell in line if not isinstance(cell, str)] for line in lines]
        return torch.tensor(numbers, dtype=torch.float64)

    def slopes(self, inputs: Tensor, chosen: Tensor) -> Tensor | None:
        """[rows, model inputs]: the gradient of each row's `chosen` score, or None if the model has none.

        The calibration is left out: it keeps the order of the scores, but may be flat in places.
        """
        if not isinstance(self._objective, OutputVector):
            return None
        with torch.enable_grad():
            inputs = inputs.detach().requires_grad_()
            outputs = self._network.outputs({INPUT: inputs.to(self._device).clone()}).reshape(len(inputs), -1)
            scores = self._objective.scores(outputs.cpu().double(), self._network.encoding)
            total = scores.gather(1, chosen[:, None]).sum()
            if not total.requires_grad:
                return None
            return torch.autograd.grad(total, inputs, allow_unused=True)[0]

    def place(self, name: str) -> int:
        """The position of the column that `--score` names."""
        for spelling in (name, f"p_{name}", f"prediction_{name}"):
            if spelling in self.names:
                return self.names.index(spelling)
        listed = ", ".join(map(quoted, self.names[:_MOST_LISTED]))
        if len(self.names) > _MOST_LISTED:
            listed += ", ..."
        raise DptrainError(f"--score: the run has no score {quoted(name)}, but {listed}")
