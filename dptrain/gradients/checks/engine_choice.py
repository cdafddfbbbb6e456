"""Choosing the engine, by checking each against the reference on synthetic rows."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch

from dptrain.deferred import is_sharded
from dptrain.errors import brief
from dptrain.findings import Objected
from dptrain.findings.about_gradients import (
    EngineFault,
    EnginePassedOver,
    NoEngineWorks,
    Raises,
    SlowerThanLoop,
)
from dptrain.gradients.checks.advice import diagnose
from dptrain.gradients.checks.inspection import describe, open_layers
from dptrain.gradients.checks.random_draws import shared_draws
from dptrain.gradients.checks.reference_check import wrong_gradients
from dptrain.gradients.engine import Batch, Engine, UnitLoss, any_tensor, copied, indexed
from dptrain.gradients.failures import is_out_of_memory
from dptrain.gradients.fast_engine import FastEngine
from dptrain.gradients.isolation import WeightsWrittenError
from dptrain.gradients.loop_engine import LoopEngine
from dptrain.gradients.out_of_memory import free_memory
from dptrain.gradients.precision import Precision
from dptrain.gradients.stacked import unit_by_unit_operations
from dptrain.gradients.vmap_engine import VmapEngine
from dptrain.privacy.randomness import generators_restored

# In the order in which train.engine=auto tries them.
ENGINES: dict[str, Callable[[UnitLoss], Engine]] = {
    "fast": FastEngine,
    "vmap": VmapEngine,
    "loop": LoopEngine,
}

# The loop engine replaces a correct one only if it is this many times as fast, on a chunk of this many units.
_CLEARLY_FASTER = 1.5
_UNITS_TIMED = 16
_MOST_BYTES_TIMED = 128 << 20  # of written-out gradients
_WHOLE_MODEL = ""  # its name among its own layers


def choose_engine(wanted: str, loss: UnitLoss, units: Batch) -> tuple[str, list[EnginePassedOver]]:
    """The name of an engine that works on these units, and why each one before it was passed over.

    `wanted` is a name in `ENGINES`, or "auto" for the first of them that works. `units` holds tensors
    [units, rows in each, ...]. They must be synthetic, since the findings are saved and may quote an error.
    If no engine is left, this raises `Objected`. If the units do not fit in memory, fewer are tried.
    """
    for count in range(len(any_tensor(units)), 1, -1):
        try:
            return _first_that_works(wanted, loss, indexed(units, slice(count)))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        free_memory()
    return _first_that_works(wanted, loss, indexed(units, slice(1)))


def _first_that_works(wanted: str, loss: UnitLoss, units: Batch) -> tuple[str, list[EnginePassedOver]]:
    findings: list[EnginePassedOver] = []
    candidates = list(ENGINES) if wanted == "auto" else [wanted]
    for name in candidates:
        with unit_by_unit_operations() as unit_by_unit:
            fault = _fault(name, loss, units)
        # An engine is timed only if it may be slow, so that the usual choice never depends on the clock.
        # For a sharded model it is memory that counts, and the loop engine takes the most.
        may_be_slow = name != "loop" and bool(unit_by_unit or findings)
        if fault is None and wanted == "auto" and may_be_slow and not is_sharded(loss.module):
            fault = _slowness(name, loss, units, unit_by_unit)
        if fault is None:
            return name, findings
        # The loop engine's fault stops the run, and is then the only one shown, so it is told in full.
        repeats = name != "loop" and bool(findings) and findings[-1].fault == fault
        findings.append(EnginePassedOver(name, fault, repeats))
    raise Objected(NoEngineWorks(findings[-1], auto_tries_more="loop" not in candidates))


def _fault(name: str, loss: UnitLoss, units: Batch) -> EngineFault | None:
    """What is wrong with this engine's gradients of the loss, if anything is."""
    running: list[str] = []
    try:
        with open_layers(loss.module) as running:
            ENGINES[name](loss)(copied(units))
        if name == "loop":
            return None
        # The hooks of `open_layers` are gone from here on, as hooks can change how an engine treats a layer.
        running = [_WHOLE_MODEL]
        draws = shared_draws(lambda: loss({}, copied(indexed(units, 0))), any_tensor(units).device)
        if draws is not None:
            return draws
        return wrong_gradients(ENGINES[name], replace(loss, precision=Precision()), units)
    except WeightsWrittenError:
        raise
    except Exception as error:
        if is_out_of_memory(error) and name != "vmap":  # vmap alone needs more than the engine after it
            raise
        place = describe(loss.module, running[-1]) if running else "the loss"
        return Raises(place, brief(error)) if name == "loop" else diagnose(error, place)


def _slowness(name: str, loss: UnitLoss, units: Batch, unit_by_unit: set[str]) -> SlowerThanLoop | None:
    count = _UNITS_TIMED
    if name != "fast":  # it writes each unit's gradient out
        weight_bytes = sum(parameter.nbytes for parameter in loss.trainable().values())
        count = max(2, min(count, _MOST_BYTES_TIMED // weight_bytes))
    with generators_restored(any_tensor(units).device):
        try:
            seconds = _seconds_a_unit(ENGINES[name](loss), units, count)
            # The loop engine gains nothing from more units, and they take memory.
            loop_seconds = _seconds_a_unit(LoopEngine(loss), units, count=2)
        except torch.OutOfMemoryError:  # the engine works, on smaller chunks than this
            return None
    if seconds < _CLEARLY_FASTER * loop_seconds:
        return None
    return SlowerThanLoop(tuple(sorted(unit_by_unit)))


def _seconds_a_unit(engine: Engine, units: Batch, count: int) -> float:
    """The better of two timings, on a chunk in which the units are repeated until there are `count`."""
    given = any_tensor(units)
    timings = []
    for _ in range(2):
        chunk = indexed(units, torch.arange(count, device=given.device) % len(given))
        began = time.perf_counter()
        float(sum(gradient.squared_norms().sum() for gradient in engine(chunk)))  # waits for a GPU
        timings.append(time.perf_counter() - began)
    return min(timings) / count
