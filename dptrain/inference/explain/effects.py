"""Each column's effect: the scores of a reference row, as that one column takes other values.

Unless rows are given, only the weights and the saved encoding are read, so this costs no privacy.
reports/effects_record.py describes the result.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dptrain.data.encoding import Encoding, required
from dptrain.data.records.reference_row import ReferenceColumn, ReferenceRow
from dptrain.data.source import NewRows
from dptrain.formats.grid import DATE, Cells
from dptrain.inference.explain.scores import NUMBERS_AT_ONCE, Scores
from dptrain.models.network import Network
from dptrain.objectives.objective import Scorer
from dptrain.objectives.shared.thresholds import decision_of
from dptrain.reports.effects_record import Effects
from dptrain.tables.column_places import input_places
from dptrain.tables.dates import DAY_ZERO
from dptrain.tables.values import Reading, category_name

PLOTS_IN_A_REPORT, PLOTS_IN_A_PAGE = 12, 48
MOST_BARS, MOST_SCORES = 10, 4
_MOST_NAMES = 200  # that are taken from given rows, for one column
_MOST_SAMPLED = 5000  # given rows, from which the usual values are taken
_POINTS, _FEWEST_POINTS = 65, 7  # on a curve. A very wide table has fewer, to keep within _NUMBERS_IN_ALL.
_NUMBERS_IN_ALL = 2**25

Levels = tuple[list[str], Tensor]  # names of values, and the column's own inputs for each


def column_effects(
    objective: Scorer,
    network: Network,
    score: str | None = None,
    given: NewRows | None = None,
    plots: int = PLOTS_IN_A_REPORT,
) -> Effects | None:
    """The effects; None if the run is not on a table, or if its predictions are not finite numbers.

    `score` names the one score to show. `given` are rows to take names and values from, which is not private.
    """
    reference = ReferenceRow.of(network.encoding)
    if reference is None:
        return None
    if given is not None:
        count = min(len(given.rows), _MOST_SAMPLED, _NUMBERS_IN_ALL // len(reference.inputs) + 1)
        spaced = torch.arange(count) * len(given.rows) // count
        reference = reference.like(given.rows.inputs.take(spaced))
    modes = [(module, module.training) for module in network.module.modules()]
    network.module.eval()
    try:
        with torch.no_grad():
            return _effects(objective, network, reference, score, given, plots)
    finally:
        for module, training in modes:
            module.training = training


def _effects(
    objective: Scorer,
    network: Network,
    reference: ReferenceRow,
    score: str | None,
    given: NewRows | None,
    plots: int,
) -> Effects | None:
    encoding, scores = network.encoding, Scores(objective, network, reference)
    base, row, finite = scores(reference.inputs[None])[0], reference.inputs, [True]
    if not len(base) or not base.isfinite().all():
        return None
    decision = decision_of(objective, encoding)
    shown = [len(base) - 1] if score is None else [scores.place(score)]
    if score is None and decision is not None and not decision.is_binary:
        shown = sorted(base.argsort(descending=True, stable=True)[:MOST_SCORES].tolist())
    points = int(np.clip(_NUMBERS_IN_ALL // (len(reference.columns) * len(row)), _FEWEST_POINTS, _POINTS))
    units = required(encoding.table).units

    def scored(column: ReferenceColumn, own: Tensor) -> Tensor:
        """[values, shown]: the scores of the reference row, with these inputs in place of the column's."""
        parts = []
        for part in own.split(max(1, NUMBERS_AT_ONCE // len(row))):
            rows = row.repeat(len(part), 1)
            rows[:, column.positions] = part
            parts.append(scores(rows)[:, shown])
            finite.append(bool(parts[-1].isfinite().all()))
        return torch.cat(parts)

    found: list[tuple[dict[str, Any], dict[str, Any], ReferenceColumn]] = []
    seen = _given_levels(given, reference, encoding)
    for column, unit, levels in zip(reference.columns, units, seen, strict=False):
        named: dict[str, Any] = {key: column.description[key] for key in ("name", "kind")} | {
            "unit": unit or "",
            "noise": 0.0,
        }
        if column.is_category:
            ranked, drawn = _of_categories(column, partial(scored, column), levels)
        else:
            ranked, drawn = _of_quantity(column, partial(scored, column), levels, unit or "", points)
        found.append((named | ranked, drawn, column))
    found.sort(key=lambda each: (each[0]["spread"] is None, each[0]["noise"] - (each[0]["spread"] or 0)))
    for ranked, drawn, column in found[:plots]:
        ranked |= drawn | {"missing": scored(column, column.missing())[0].tolist()}
    effects = {
        "scores": [_title(scores.names, at, encoding) for at in shown],
        "scores_left_out": 0 if score or (decision and decision.is_binary) else len(base) - len(shown),
        "reference": base[shown].tolist(),
        "from_rows": given is not None,
        "columns": [ranked for ranked, _, _ in found],
    }
    return effects if all(finite) else None


def _of_quantity(
    column: ReferenceColumn, scored: Callable[[Tensor], Tensor], levels: Levels | None, unit: str, points: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What ranks a number or a date, and what is drawn of it."""
    span = column.usual_range()

    def in_words(value: float) -> str:
        if column.description["kind"] == DATE:
            return str(DAY_ZERO + np.timedelta64(int(np.clip(value, -693_593, 2_958_465)), "D"))
        # Enough digits to tell the values of a narrow column apart, such as years.
        digits = 3 + (int(np.log10(max(abs(value) / (span[1] - span[0] or 1), 1))) if span else 0)
        return f"{float(f'{value:.{digits}g}'):,.12g} {unit}".strip()

    rough = column.sample is None and not column.description.get("clear", True)
    ranked = {"held_at": in_words(column.centre), "rough": rough}
    if span is not None:
        values = np.linspace(*span, points)
        found = scored(column.inputs(values))
        drawn = {"curve": {"values": values.tolist(), "scores": found.tolist()}}
        return ranked | _spread(found, lambda at: in_words(values[at])), drawn
    values = np.sort(column.trial_values)
    names, inputs = levels or (list(map(in_words, values)), column.inputs(values))
    found = scored(inputs)
    ranked |= _spread(found, names.__getitem__) | ({} if levels else {"spread": None})
    return ranked, {"levels": list(map(list, zip(names, found.tolist(), strict=True))), "left_out": 0}


def _of_categories(
    column: ReferenceColumn, scored: Callable[[Tensor], Tensor], levels: Levels | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What ranks a column of categories, and what is drawn of it."""
    common, saved = column.common(), column.names
    names, inputs = levels or (saved or [f"(unnamed {at + 1})" for at in range(len(common))], common)
    both = scored(torch.cat([inputs, column.shared()]))
    found, others = both[: len(names)], both[len(names) :]
    # Most shared inputs belong to no category and hold only noise, so they rank a column as a last resort.
    rough = len(names) < 2 and levels is None
    ranked = _spread(both if rough else found, lambda at: names[at] if at < len(names) else "(unnamed)")
    if rough:  # 32 normal values seldom span more than 7.5 of their median absolute deviations
        deviation = (others - others.median(0).values).abs().median(0).values.max()
        ranked["noise"] = min(7.5 * float(deviation), ranked["spread"])
    held_at = (
        f"an even mix of {len(common)} categories" if len(common) > 1 else "an even mix of all categories"
    )
    if len(common) == 1:
        held_at = saved[0] if saved else "its one common category"
    if column.sample is not None:
        held_at = "its mix in the rows given"
    order = (
        found[:, int((both.amax(0) - both.amin(0)).argmax())].argsort(descending=True, stable=True).tolist()
    )
    bars = order if len(order) <= MOST_BARS else order[: MOST_BARS // 2] + order[-MOST_BARS // 2 :]
    drawn = {"levels": [[names[at], found[at].tolist()] for at in bars], "left_out": len(order) - len(bars)}
    if levels is None:
        drawn["others"] = [others.amin(0).tolist(), others.amax(0).tolist()]
    return ranked | {"held_at": held_at, "rough": rough, "unnamed": not saved and levels is None}, drawn


def _spread(found: Tensor, name: Callable[[int], str]) -> dict[str, Any]:
    """The widest range of a score among `found` [values, scores], and the values at its ends."""
    widest = found[:, int((found.amax(0) - found.amin(0)).argmax())]
    lowest, highest = int(widest.argmin()), int(widest.argmax())
    return {
        "spread": float(widest[highest] - widest[lowest]),
        "lowest": name(lowest),
        "highest": name(highest),
    }


def _title(names: list[str], at: int, encoding: Encoding) -> str:
    """A score's column, with the name and the unit of the target if it is on a target's scale."""
    if encoding.target_scale is None or not len(names) == len(encoding.outputs) == len(encoding.target_scale):
        return names[at]
    table = required(encoding.table)
    units = table.units[len(table.columns) :]
    return f"predicted {encoding.outputs[at]}" + (f" ({units[at]})" if at < len(units) and units[at] else "")


def _given_levels(given: NewRows | None, reference: ReferenceRow, encoding: Encoding) -> list[Levels | None]:
    """For each column of categories or without a scale, the values that the given rows show, if any."""
    if given is None or given.grid is None:
        return [None] * len(reference.columns)
    grid, rows = given.grid, given.rows

    def levels(column: ReferenceColumn, cells: Cells) -> Levels | None:
        if column.usual_range() is not None:
            return None
        examples = _examples(column, cells)
        parts = torch.tensor(examples).split(max(1, NUMBERS_AT_ONCE // len(reference.inputs)))
        inputs = torch.cat([rows.inputs.take(part)[:, column.positions] for part in parts])
        present = (inputs != column.missing()).any(1).nonzero()[:, 0]
        if not column.is_category and len(present):
            rising = present[inputs[present, 0].argsort()]
            present = rising[(torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95]) * len(rising)).long().unique()]
        return (
            ([cells.text(examples[at]) for at in present.tolist()], inputs[present]) if len(present) else None
        )

    places = input_places(grid, required(encoding.layout))
    return [levels(column, grid.columns[at]) for column, at in zip(reference.columns, places, strict=True)]


def _examples(column: ReferenceColumn, cells: Cells) -> list[int]:
    """A row for each of the commonest categories, in its usual spelling; of numbers, evenly spaced rows."""
    if not column.is_category:
        return np.unique(np.linspace(0, len(cells.codes) - 1, _MOST_NAMES).astype(int)).tolist()
    codes, first_rows, counts = np.unique(cells.codes, return_index=True, return_counts=True)
    reading, totals, examples = Reading.of(column.description), Counter[str](), dict[str, int]()
    for at in np.argsort(-counts, kind="stable")[: 10 * _MOST_NAMES]:
        name = category_name(cells.values[int(codes[at])].as_py(), reading)
        totals[name] += int(counts[at])
        examples.setdefault(name, int(first_rows[at]))
    return [examples[name] for name, _ in totals.most_common(_MOST_NAMES)]
