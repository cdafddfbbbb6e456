"""Refusing a run in which no unit could add anything, before any of its budget is spent.

The clipping rules silently drop a unit whose gradient is not finite, since a step may not react to one. This
is therefore the only place that looks at gradients without noise. All that comes of it is a refusal or a note
on the console, and nothing is saved.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial

import torch
from torch import Tensor

from dptrain.data.rows import INPUT, TARGET, Rows
from dptrain.errors import DptrainError
from dptrain.findings import Finding, Objected
from dptrain.findings.about_objectives import UnitsFail, ZeroGradients
from dptrain.gradients.chunks import Chunks
from dptrain.gradients.out_of_memory import ShrinkingChunks
from dptrain.gradients.precision import Precision
from dptrain.objectives.objective import Problem

_MOST_UNITS = 2048  # that are tried, evenly spread over the data
_NUDGE = 0.01


class _Gradients(Enum):
    """What the gradients of the units that were tried are like."""

    USEFUL = auto()  # some unit would add something
    ZERO = auto()  # none would, and most are finite
    NOT_FINITE = auto()


def check_idle_run(problem: Problem, precision: Precision, zero_cause: str | None) -> list[Finding]:
    """Refuse unless some unit has a finite gradient other than zero. Usually the first unit settles it.

    `zero_cause` is a mistake in the labels or settings that would make every gradient zero. Without one, such
    gradients give only a finding, since that is how people measure the noise.
    """
    parameters: list[Tensor] = [p for p in problem.module.parameters() if p.requires_grad]
    chunks = Chunks(
        problem.rows.tolerating(problem.failures),
        problem.engine,
        parameters,
        problem.cutter(),
        failures=problem.failures,
    )
    shrinking = ShrinkingChunks(chunks, problem.limit_chunks)
    try_units = partial(_try_units, shrinking, parameters, problem.rows)
    gradients = shrinking.retrying(try_units)
    if gradients is _Gradients.USEFUL:
        return []
    with _nudged(parameters):  # the noise would take the weights off a flat or a singular point
        if shrinking.retrying(try_units) is _Gradients.USEFUL:
            return []
    if failures := problem.failures.findings():
        raise Objected(UnitsFail(failures[0]))
    if gradients is _Gradients.NOT_FINITE:
        diagnosis = f"NaN or infinite: {_why_not_finite(problem, precision)}"
    elif zero_cause is not None:
        diagnosis = f"zero: {zero_cause}"
    else:
        return [ZeroGradients()]
    raise DptrainError(
        "the run would spend its budget and learn nothing, as the gradient of every unit tried is "
        + diagnosis
    )


def _try_units(chunks: ShrinkingChunks, parameters: list[Tensor], rows: Rows) -> _Gradients:
    """It ends at the first unit that would add something."""
    finite = []
    for units in _units(rows):
        for gradients in chunks([units], None):
            usable = torch.stack([gradient.squared_norms() for gradient in gradients]).sum(0).isfinite()
            # The norms are upper bounds, and never quite 0, so the gradients are summed. Unequal weights keep
            # two units from cancelling.
            weights = usable * torch.linspace(1, 2, len(usable), device=usable.device)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                total = torch.zeros_like(parameter)
                gradient.add_to(total, weights)
                if total.any():
                    return _Gradients.USEFUL
            finite += usable.tolist()
    return _Gradients.ZERO if 2 * sum(finite) > len(finite) else _Gradients.NOT_FINITE


def _units(rows: Rows) -> Iterator[Tensor]:
    """Row numbers [units, rows in each]: of one unit at first, and then of more and more."""
    owners = torch.arange(len(rows)) if rows.users is None else rows.users.cpu()
    counts = owners.bincount()
    by_owner = owners.argsort(stable=True)
    starts = counts.cumsum(0) - counts
    tried = torch.linspace(0, len(counts) - 1, min(len(counts), _MOST_UNITS), dtype=torch.float64)
    for group in tried.round().long().tensor_split([1, 4, 16, 64, 256]):
        for size in counts[group].unique().tolist():
            of_this_size = group[counts[group] == size]
            yield by_owner[starts[of_this_size, None] + torch.arange(size)]


@contextmanager
def _nudged(parameters: list[Tensor]) -> Iterator[None]:
    originals = [parameter.data for parameter in parameters]
    generator = torch.Generator().manual_seed(0)
    try:
        for parameter in parameters:
            noise = torch.randn(parameter.shape, generator=generator).to(parameter.device)
            parameter.data = parameter.data + _NUDGE * noise
        yield
    finally:
        for parameter, values in zip(parameters, originals, strict=True):
            parameter.data = values


def _why_not_finite(problem: Problem, precision: Precision) -> str:
    rows = problem.rows
    first_unit = next(_units(rows))[0]
    for row in first_unit:
        for name, tensor in rows.take(row[None]).items():
            places = (~tensor[0].isfinite()).nonzero()
            if len(places):
                where = rows.where(int(row)) if rows.where else f"training row {int(row)}"
                part = {INPUT: "input", TARGET: "label"}.get(name, name)
                at = f", at {places[0].tolist()}" if tensor.ndim > 1 else ""
                return f"{where} has such a number in its {part}{at}. Fill these in, or leave them out"
    for name, parameter in problem.module.named_parameters():
        if not parameter.isfinite().all():
            return f"so is the model's {name}"
    if precision.dtype == torch.float16:
        return "fp16 may overflow. Scale the inputs, lower device.loss_scale, or set device.precision=bf16"
    return (
        "look for very large inputs or labels, an id outside its table, and a logarithm, a root or a "
        "division in the model or the loss"
    )
