"""Choosing the engine, by checking it against the reference on synthetic rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from dptrain.errors import DptrainError, brief
from dptrain.gradients.batchnorm import set_training
from dptrain.gradients.engine import Batch, Engine, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.fast import FastEngine
from dptrain.gradients.inspection import describe, open_layers, shared_draws
from dptrain.gradients.loop import LoopEngine
from dptrain.gradients.precision import Precision
from dptrain.gradients.vmap import VmapEngine
from dptrain.privacy.contribution import UnitGradients
from dptrain.privacy.randomness import forked_generators, generators_restored

ENGINES: dict[str, Callable[[UnitLoss], Engine]] = {
    "fast": FastEngine,
    "vmap": VmapEngine,
    "loop": LoopEngine,
}

# Batched and single kernels round differently, and a ReLU that flips on that changes a few terms whole.
_TOLERANCE = 0.03


def choose_engine(wanted: str, loss: UnitLoss, units: Batch) -> tuple[str, list[str]]:
    """The name of an engine that works on these units, and why each one before it was passed over."""
    faults: list[str] = []
    for name in ENGINES if wanted == "auto" else [wanted]:
        fault = _fault(name, loss, units)
        if fault is None:
            return name, faults
        faults.append(f"The {name} engine {fault}")
    raise DptrainError(
        faults[-1] if wanted in ("auto", "loop") else f"{faults[-1]}\ntrain.engine=auto falls back."
    )


def _fault(name: str, loss: UnitLoss, units: Batch) -> str | None:
    with open_layers(loss.module) as running:
        try:
            ENGINES[name](loss)(copied(units))
            if name == "loop":
                return None
            if draws := shared_draws(lambda: loss({}, copied(indexed(units, 0))), any_tensor(units).device):
                return f"cannot take a model or a loss that {draws}"
            return _mismatch(name, replace(loss, precision=Precision()), units)
        except Exception as error:
            where = describe(loss.module, running[-1]) if running else "the loss"
            return f"cannot run {where} on a batch of one row: {brief(error)}"


def _mismatch(name: str, loss: UnitLoss, units: Batch) -> str | None:
    """Where the engine's gradients differ from the reference's, if they do."""

    def compared(chunk: Batch) -> str | None:
        # The reference forks the generators for each unit. Forked alike, both draw the same for a lone unit.
        device = any_tensor(chunk).device
        with generators_restored(device), forked_generators(device):
            found = ENGINES[name](loss)(copied(chunk))
        return _difference(loss, found, LoopEngine(loss)(chunk))

    with _without_dropout(loss):
        if not _samples(loss, units):
            return compared(units)
        # A model that samples, such as a VAE, is compared one unit at a time.
        alone = (compared(indexed(units, slice(at, at + 1))) for at in range(len(any_tensor(units))))
        return next(filter(None, alone), None)


def _samples(loss: UnitLoss, units: Batch) -> bool:
    once, again = (loss({}, copied(indexed(units, 0))) for _ in range(2))
    return not torch.allclose(once, again, rtol=1e-6, atol=0, equal_nan=True)


def _difference(loss: UnitLoss, found: list[UnitGradients], expected: list[UnitGradients]) -> str | None:
    like = expected[0].squared_norms()
    weights = torch.linspace(1, 2, len(like), device=like.device)
    # A gradient that is 0 in exact arithmetic, as of a bias before a normalisation, is all rounding.
    slack = 1e-4 * torch.stack([reference.squared_norms() for reference in expected]).sum().sqrt()
    for (parameter_name, parameter), gradient, reference in zip(
        loss.trainable().items(), found, expected, strict=True
    ):
        norms, true_norms = gradient.squared_norms().sqrt(), reference.squared_norms().sqrt()
        difference = torch.zeros_like(parameter)
        gradient.add_to(difference, weights)
        reference.add_to(difference, -weights)
        allowed = _TOLERANCE * true_norms.norm() + slack
        if max((norms - true_norms).norm(), difference.norm()) > allowed:
            return f"differs from the reference in {describe(loss.module, parameter_name.rpartition('.')[0])}"
    return None


@contextmanager
def _without_dropout(loss: UnitLoss) -> Iterator[None]:
    """Eval mode, less the shortcuts that torch takes there, some of which have no gradient."""
    # Not cudnn.flags, which reads every other flag too, and raises if a caller has set `fp32_precision`.
    fast_path, cudnn = torch.backends.mha.get_fastpath_enabled(), torch.backends.cudnn.enabled
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.cudnn.enabled = False
    loss.module.eval()
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        torch.backends.cudnn.enabled = cudnn
        set_training(loss.module)
