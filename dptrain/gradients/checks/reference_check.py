"""Comparing an engine's gradients with those of the loop engine, which is the reference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dptrain.findings.about_gradients import WrongGradients
from dptrain.gradients.checks.inspection import describe
from dptrain.gradients.engine import Batch, Engine, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.loop_engine import LoopEngine
from dptrain.gradients.training_mode import set_training
from dptrain.privacy.contribution import UnitGradients, row_norms
from dptrain.privacy.randomness import forked_generators, generators_restored

# The error that a parameter's gradients may have, as a share of their norm. Batched and single kernels round
# differently, and where that flips a ReLU, a few terms change altogether.
_TOLERANCE = 0.03
# They may also be off by this share of the norm over all parameters. A gradient that is 0 in exact
# arithmetic, such as that of a bias before a normalisation, consists of rounding errors alone.
_TOLERANCE_OF_WHOLE = 1e-4


def wrong_gradients(
    make_engine: Callable[[UnitLoss], Engine], loss: UnitLoss, units: Batch
) -> WrongGradients | None:
    """The first layer in which the engine's norms or weighted sums differ from the reference's, if any."""
    device = any_tensor(units).device
    with _without_dropout(loss):
        chunks = [units]
        if _samples(loss, units):  # as a VAE does. The two engines draw the same only for a lone unit.
            chunks = [indexed(units, slice(unit, unit + 1)) for unit in range(len(any_tensor(units)))]
        for chunk in chunks:
            with generators_restored(device), forked_generators(device):  # as the reference forks them
                gradients = make_engine(loss)(copied(chunk))
            wrong = _difference(loss, gradients, chunk)
            del gradients  # before the next chunk's are made
            if wrong is not None:
                return wrong
    return None


def _samples(loss: UnitLoss, units: Batch) -> bool:
    """Whether the loss is random even without dropout."""
    once = loss({}, copied(indexed(units, 0)))
    again = loss({}, copied(indexed(units, 0)))
    return not torch.allclose(once, again, rtol=1e-6, atol=0, equal_nan=True)


def _difference(loss: UnitLoss, gradients: list[UnitGradients], units: Batch) -> WrongGradients | None:
    """The reference's gradients are compared as they come, since together they may not fit in memory."""
    parameters = loss.trainable()
    templates = list(parameters.values())
    # These three are [parameters, units].
    norms = torch.stack([gradient.squared_norms() for gradient in gradients]).sqrt()
    true_norms = torch.zeros_like(norms)
    sum_errors = torch.zeros_like(norms)
    # Each row of these weights picks out one unit, and gives it a weight that no other unit has.
    weights = torch.linspace(1, 2, norms.shape[1], device=norms.device).diag()

    def compare(unit: int, parameter: int, reference: Tensor) -> None:
        difference = torch.zeros_like(templates[parameter]).addcmul_(reference, -weights[unit, unit])
        gradients[parameter].add_to(difference, weights[unit])
        true_norms[parameter, unit] = row_norms(reference[None], order=2)[0]
        sum_errors[parameter, unit] = row_norms(difference[None], order=2)[0]

    LoopEngine(loss).visit(units, compare)
    allowed = _TOLERANCE * true_norms.norm(dim=1) + _TOLERANCE_OF_WHOLE * true_norms.norm()
    errors = torch.maximum((norms - true_norms).norm(dim=1), sum_errors.norm(dim=1))
    for name, differs in zip(parameters, (errors.nan_to_num(torch.inf) > allowed).tolist(), strict=True):
        if differs:
            layer_name = name.rpartition(".")[0]
            return WrongGradients(describe(loss.module, layer_name))
    return None


@contextmanager
def _without_dropout(loss: UnitLoss) -> Iterator[None]:
    """Eval mode, without the shortcuts that torch takes there, some of which have no gradient."""
    # Not cudnn.flags, which reads every other flag too, and raises if a caller has set `fp32_precision`.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    cudnn = torch.backends.cudnn.enabled
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.cudnn.enabled = False
    loss.module.eval()
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        torch.backends.cudnn.enabled = cudnn
        set_training(loss.module)
