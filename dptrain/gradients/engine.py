"""What every gradient engine is, and the function that they all differentiate."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor, nn

from dptrain.gradients.cudnn import recurrence_without_cudnn
from dptrain.gradients.isolation import isolated
from dptrain.gradients.lookups import BoundedLookups
from dptrain.gradients.precision import Precision
from dptrain.privacy.contribution import UnitGradients

# Named tensors. Engines do not know which names there are, or what the axes after the leading ones mean.
Batch = dict[str, Tensor]
# The one name that they do know. It gives each row's share of its unit's loss, where some rows are padding.
ROW_SHARES = "row shares"
# Runs the model on a batch [rows, ...], and returns one loss a row.
Loss = Callable[[Batch], Tensor]


class Engine(Protocol):
    """Turns a chunk of units into one gradient a unit."""

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient of its `UnitLoss`.

        `units` holds tensors [units, rows in each, ...], which the engine may overwrite. The result has one
        entry for each trainable parameter, in the order of `module.parameters()`, and each entry stands for a
        tensor [units, *parameter shape].

        A unit's gradient depends on its own rows and on the weights, and on nothing else. The model is left
        as it was, and nothing of the rows is kept.
        """


@dataclass(frozen=True)
class UnitLoss:
    """The scaled mean loss of one unit's rows. Neither model nor loss is shown rows of two units at once."""

    module: nn.Module  # the model that `loss` runs
    loss: Loss
    precision: Precision = field(default_factory=Precision)
    users_loss: object = None  # a function of the user's that `loss` calls, which is isolated like the model

    def trainable(self) -> dict[str, Tensor]:
        """The parameters that get gradients, by name."""
        return {
            name: parameter for name, parameter in self.module.named_parameters() if parameter.requires_grad
        }

    def __call__(
        self, parameters: dict[str, Tensor], rows: Batch, around: AbstractContextManager[object] | None = None
    ) -> Tensor:
        """The loss, a scalar, of one unit's `rows` [rows, ...]. It is computed within `isolation`.

        `parameters` stand in for the module's own of those names. `around` is entered while the model and
        the loss run, so that an engine can see the torch functions that they call.
        """
        with self.isolation(parameters):
            return self.unisolated(rows, around)

    def isolation(self, parameters: dict[str, Tensor]) -> AbstractContextManager[None]:
        """A context that undoes what model and loss write to themselves. A backward pass needs one too."""
        return isolated(self.module, parameters, self.users_loss)

    def unisolated(self, rows: Batch, around: AbstractContextManager[object] | None = None) -> Tensor:
        """The same scalar, for a caller that has entered `isolation` itself."""
        device = any_tensor(rows).device
        if around is None:
            around = nullcontext()
        rows = dict(rows)
        shares = rows.pop(ROW_SHARES, None)
        with self.precision.autocast(device), recurrence_without_cudnn(device), around, BoundedLookups():
            losses = self.loss(rows)
        mean = losses.float().mean() if shares is None else (losses.float() * shares).sum()
        scale = self.precision.loss_scale
        return mean if scale == 1 else mean * scale


def any_tensor(batch: Batch) -> Tensor:
    """One of the batch's tensors, for the device and the leading axes that they all share."""
    return next(iter(batch.values()))


def copied(batch: Batch) -> Batch:
    """A copy of the batch, for a model that may change its inputs in place."""
    return {name: tensor.clone() for name, tensor in batch.items()}


def indexed(batch: Batch, index: int | slice | Tensor | tuple) -> Batch:
    """The batch with the same index applied to each tensor."""
    return {name: tensor[index] for name, tensor in batch.items()}
