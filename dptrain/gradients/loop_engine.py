"""The reference engine: one ordinary backward pass a unit."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from dptrain.gradients.engine import Batch, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.failures import Failures, attempted
from dptrain.gradients.parameter_copies import parameter_copies
from dptrain.privacy.contribution import Dense, UnitGradients
from dptrain.privacy.randomness import forked_generators


class LoopEngine:
    """Slow, but it runs any model and loss, also ones that branch on their data."""

    def __init__(self, loss: UnitLoss) -> None:
        self._loss = loss
        self._parameters = loss.trainable()
        self.failures: Failures | None = None  # once it is set, a unit that fails gets a gradient of zero

    def __call__(self, units: Batch) -> list[UnitGradients]:
        """Each unit's gradient, written out."""
        count = len(any_tensor(units))
        stacks = [p.new_zeros(count, *p.shape) for p in self._parameters.values()]

        def store(unit: int, parameter: int, gradient: Tensor) -> None:
            stacks[parameter][unit] = gradient

        for unit in range(count):
            # An error is caught here, so that no unit is run twice. Otherwise one unit's failure would give
            # the others, which may fail at random, a second try.
            with attempted() as attempt:
                self._differentiate(indexed(units, unit), partial(store, unit))
            if attempt.error is None:
                continue
            if self.failures is None:
                raise attempt.error
            self.failures.add(attempt.error)
            for stack in stacks:
                stack[unit] = 0
        return [Dense(stack) for stack in stacks]

    def visit(self, units: Batch, receive: Callable[[int, int, Tensor], None]) -> None:
        """Call receive(unit, parameter, gradient) for each parameter that a unit uses, and keep nothing.

        The unit and the parameter are given by their positions.
        """
        for unit in range(len(any_tensor(units))):
            self._differentiate(indexed(units, unit), partial(receive, unit))

    def _differentiate(self, rows: Batch, receive: Callable[[int, Tensor], None]) -> None:
        def hand_over(parameter: int, copy: Tensor) -> None:
            gradient = copy.grad
            copy.grad = None
            if gradient is not None:
                receive(parameter, self._loss.precision.unscaled(gradient.to_dense()))

        # Unlike vmap, plain code lets a model write what it has seen into its parameters, or leave a gradient
        # on them, so it gets copies. It may also seed a generator, so it gets generators of its own.
        copies = parameter_copies(self._loss.module)
        with self._loss.isolation(copies), forked_generators(any_tensor(rows).device):
            loss = self._loss.unisolated(copied(rows))
            trainable = [copies[name] for name in self._parameters]
            for parameter, copy in enumerate(trainable):
                copy.grad = None
                copy.register_post_accumulate_grad_hook(partial(hand_over, parameter))
            if loss.requires_grad:
                loss.backward(inputs=trainable)
