"""Refusing a run in which no unit could add anything, before any of its budget is spent.

The clipping rules silently drop a unit whose gradient is not finite, since a step may not react to one. This
is therefore the only place that looks at gradients without noise. All that comes of it is a refusal or a note
on the console, and nothing is saved.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dptrain.data.rows import INPUT, TARGET, Rows
from dptrain.errors import DptrainError
from dptrain.gradients.chunks import Chunks
from dptrain.gradients.precision import Precision
from dptrain.objectives.objective import Problem

_MOST_UNITS = 2048  # that are tried, evenly spread over the data
_NUDGE = 0.01


def check_idle_run(problem: Problem, precision: Precision, zero_cause: str | None) -> list[str]:
    """Refuse unless some unit has a finite gradient other than zero. Usually the first unit settles it.

    `zero_cause` is a mistake in the labels or settings that would make every gradient zero. Without one, such
    gradients give only a note, since that is how people measure the noise.
    """
    parameters: list[Tensor] = [p for p in problem.module.parameters() if p.requires_grad]
    sizes = problem.chunk_rows, problem.chunk_length
    failures = problem.failures
    rows = problem.rows.tolerating(failures)
    chunks = Chunks(rows, problem.engine, parameters, *sizes, divisible=problem.divisible, failures=failures)
    if (finite := _if_idle(chunks, problem.rows)) is None:
        return []
    with _nudged(parameters):  # the noise would take the weights off a flat or a singular point
        if _if_idle(chunks, problem.rows) is None:
            return []
    for note in failures.findings():
        raise DptrainError(f"the run would spend its budget and learn nothing: {note}")
    if finite and zero_cause is None:
        return [
            "the run will spend its budget and learn nothing, as the gradient of every unit tried is zero: "
            "the loss may be constant, or no trainable weight may affect it"
        ]
    found = f"zero: {zero_cause}" if finite else f"NaN or infinite: {_why_not_finite(problem, precision)}"
    raise DptrainError(
        f"the run would spend its budget and learn nothing, as the gradient of every unit tried is {found}"
    )


def _if_idle(chunks: Chunks, rows: Rows) -> bool | None:
    """None as soon as a unit would add something. Otherwise, whether most of the gradients were finite."""
    finite = []
    for units in _units(rows):
        for gradients in chunks(units, None):
            usable = torch.stack([gradient.squared_norms() for gradient in gradients]).sum(0).isfinite()
            # The norms are upper bounds, and never quite 0. Unequal weights keep two units from cancelling.
            weights = usable * torch.linspace(1, 2, len(usable), device=usable.device)
            for parameter, gradient in zip(chunks.parameters, gradients, strict=True):
                gradient.add_to(total := torch.zeros_like(parameter), weights)
                if total.any():
                    return None
            finite += usable.tolist()
    return 2 * sum(finite) > len(finite)


def _units(rows: Rows) -> Iterator[Tensor]:
    """Row numbers [units, rows in each]: of one unit at first, and then of more and more."""
    owners = torch.arange(len(rows)) if rows.users is None else rows.users.cpu()
    counts = owners.bincount()
    order, starts = owners.argsort(stable=True), counts.cumsum(0) - counts
    tried = torch.linspace(0, len(counts) - 1, min(len(counts), _MOST_UNITS), dtype=torch.float64)
    for group in tried.round().long().tensor_split([1, 4, 16, 64, 256]):
        for size in counts[group].unique().tolist():
            yield order[starts[group[counts[group] == size], None] + torch.arange(size)]


@contextmanager
def _nudged(parameters: list[Tensor]) -> Iterator[None]:
    own, generator = [parameter.data for parameter in parameters], torch.Generator().manual_seed(0)
    try:
        for parameter in parameters:
            noise = torch.randn(parameter.shape, generator=generator).to(parameter.device)
            parameter.data = parameter.data + _NUDGE * noise
        yield
    finally:
        for parameter, values in zip(parameters, own, strict=True):
            parameter.data = values


def _why_not_finite(problem: Problem, precision: Precision) -> str:
    rows = problem.rows
    for row in next(_units(rows))[0]:
        for name, tensor in rows.take(row[None]).items():
            if len(places := (~tensor[0].isfinite()).nonzero()):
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
