"""Choosing the engine, by checking it against the reference on synthetic rows."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from dptrain.deferred import is_sharded
from dptrain.errors import DptrainError, brief
from dptrain.gradients.checks.advice import explained
from dptrain.gradients.checks.batchnorm import set_training
from dptrain.gradients.checks.inspection import describe, open_layers, shared_draws
from dptrain.gradients.engine import Batch, Engine, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.fast_engine import FastEngine
from dptrain.gradients.isolation import WeightsWrittenError
from dptrain.gradients.loop_engine import LoopEngine
from dptrain.gradients.precision import Precision
from dptrain.gradients.stacked import unit_by_unit_operations
from dptrain.gradients.vmap_engine import VmapEngine
from dptrain.privacy.contribution import UnitGradients, row_norms
from dptrain.privacy.randomness import forked_generators, generators_restored

ENGINES: dict[str, Callable[[UnitLoss], Engine]] = {
    "fast": FastEngine,
    "vmap": VmapEngine,
    "loop": LoopEngine,
}

# Batched and single kernels round differently, and a ReLU that flips on that changes a few terms whole.
_TOLERANCE = 0.03
# Another engine replaces a correct one only if it is this many times as fast on a chunk of this many units.
_CLEARLY_FASTER, _UNITS_TIMED = 1.5, 16
_WHOLE_MODEL = ""  # its name among its own layers
_MOST_BYTES_TIMED = 128 << 20  # of written-out gradients


def choose_engine(wanted: str, loss: UnitLoss, units: Batch) -> tuple[str, list[str]]:
    """The name of an engine that works on these units, and why each one before it was passed over."""
    findings: list[str] = []
    for name in ENGINES if wanted == "auto" else [wanted]:
        with unit_by_unit_operations() as looped:
            fault = _fault(name, loss, units)
        # Timing is left out where the result is known, so that the usual choice never depends on the clock.
        # For a sharded model it is memory that counts, and the reference takes the most.
        timed = wanted == "auto" and name != "loop" and (looped or findings) and not is_sharded(loss.module)
        if fault is None and timed:
            fault = _slowness(name, loss, units, looped)
        if fault is None:
            return name, findings
        repeats = bool(findings) and findings[-1].endswith(fault) and name != "loop"
        findings.append(f"The {name} engine {fault.partition(': ')[0] + ', either' if repeats else fault}")
    raise DptrainError(
        findings[-1] if wanted in ("auto", "loop") else f"{findings[-1]}\ntrain.engine=auto falls back."
    )


def _fault(name: str, loss: UnitLoss, units: Batch) -> str | None:
    running: list[str] = []
    try:
        with open_layers(loss.module) as running:
            ENGINES[name](loss)(copied(units))
        if name == "loop":
            return None
        # From here on the model has none of those hooks, which can change how an engine treats a layer.
        running = [_WHOLE_MODEL]
        if draws := shared_draws(lambda: loss({}, copied(indexed(units, 0))), any_tensor(units).device):
            return f"cannot take a model or a loss that {draws}: draw with torch's functions, unseeded"
        return _mismatch(name, replace(loss, precision=Precision()), units)
    except WeightsWrittenError:
        raise
    except Exception as error:
        where = describe(loss.module, running[-1]) if running else "the loss"
        said = brief(error) if name == "loop" else explained(error)
        return f"cannot run {where} on a batch of one row: {said}"


def _slowness(name: str, loss: UnitLoss, units: Batch, looped: set[str]) -> str | None:
    """That the engine is clearly slower than the reference, if it is."""
    weights, device = sum(p.nbytes for p in loss.trainable().values()), any_tensor(units).device
    many = _UNITS_TIMED if name == "fast" else max(2, min(_UNITS_TIMED, _MOST_BYTES_TIMED // weights))

    def seconds_a_unit(engine: Engine, count: int) -> float:
        chunk = indexed(units, torch.arange(count, device=device) % len(any_tensor(units)))
        began = time.perf_counter()
        float(sum(gradient.squared_norms().sum() for gradient in engine(chunk)))  # waits for a GPU
        return (time.perf_counter() - began) / count

    with generators_restored(device):  # the reference gains nothing from more units, and they take memory
        timed = (ENGINES[name](loss), many), (LoopEngine(loss), 2)
        own, reference = (min(seconds_a_unit(*each), seconds_a_unit(*each)) for each in timed)
    if own < _CLEARLY_FASTER * reference:
        return None
    cause = f": torch takes the units one by one in {', '.join(sorted(looped))}, so try another operation"
    return f"is slower than the loop engine on this model{cause if looped else ''}"


def _mismatch(name: str, loss: UnitLoss, units: Batch) -> str | None:
    """Where the engine's gradients differ from the reference's, if they do."""

    def compared(chunk: Batch) -> str | None:
        # The reference forks the generators for each unit. Forked alike, both draw the same for a lone unit.
        device = any_tensor(chunk).device
        with generators_restored(device), forked_generators(device):
            found = ENGINES[name](loss)(copied(chunk))
        return _difference(loss, found, chunk)

    with _without_dropout(loss):
        if not _samples(loss, units):
            return compared(units)
        # A model that samples, such as a VAE, is compared one unit at a time.
        alone = (compared(indexed(units, slice(at, at + 1))) for at in range(len(any_tensor(units))))
        return next(filter(None, alone), None)


def _samples(loss: UnitLoss, units: Batch) -> bool:
    once, again = (loss({}, copied(indexed(units, 0))) for _ in range(2))
    return not torch.allclose(once, again, rtol=1e-6, atol=0, equal_nan=True)


def _difference(loss: UnitLoss, found: list[UnitGradients], units: Batch) -> str | None:
    """The reference's gradients are compared as they come, since together they may not fit in memory."""
    parameters = loss.trainable()
    templates = list(parameters.values())
    norms = torch.stack([gradient.squared_norms() for gradient in found]).sqrt()
    true_norms, errors = torch.zeros_like(norms), torch.zeros_like(norms)  # [parameters, units]
    weights = torch.linspace(1, 2, norms.shape[1], device=norms.device).diag()

    def compare(unit: int, parameter: int, reference: Tensor) -> None:
        difference = torch.zeros_like(templates[parameter]).addcmul_(reference, -weights[unit, unit])
        found[parameter].add_to(difference, weights[unit])
        true_norms[parameter, unit], errors[parameter, unit] = (
            row_norms(each[None], 2)[0] for each in (reference, difference)
        )

    LoopEngine(loss).visit(units, compare)
    # A gradient that is 0 in exact arithmetic, as of a bias before a normalisation, is all rounding.
    allowed = _TOLERANCE * true_norms.norm(dim=1) + 1e-4 * true_norms.norm()
    error = torch.maximum((norms - true_norms).norm(dim=1), errors.norm(dim=1))
    for name, differs in zip(parameters, (error.nan_to_num(torch.inf) > allowed).tolist(), strict=True):
        if differs:
            return f"differs from the reference in {describe(loss.module, name.rpartition('.')[0])}"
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
