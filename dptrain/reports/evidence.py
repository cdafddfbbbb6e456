"""The page's section on whether the predictions can be trusted, from the summary's `test_evidence`.

All that is made here is plain text and plots: the template escapes it.
"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dptrain.reports.facts import RunFacts, plural
from dptrain.reports.formatting import TEST_EVIDENCE, formatted, measured
from dptrain.reports.plots import Guide, Plot

_NORMAL_95 = 1.96
_RATES = {
    "flagged": "Flagged",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision (PPV)",
    "negative_predictive_value": "NPV",
}
_DROWNED = "The noise drowns it, so it is not shown. More test rows or a larger epsilon would show it."

Record = dict[str, Any]


class Coverage(NamedTuple):
    """Whether epsilon covers the test figures, in words."""

    text: str
    alarm: bool


class Figure(NamedTuple):
    """A plot and how to read it, or no plot and the reason."""

    title: str
    caption: str
    plot: Plot | None = None


@dataclass(frozen=True)
class Panel:
    """All that is shown of one class, label or target. It is folded unless it is `open`."""

    heading: str
    open: bool
    lines: list[str]
    figures: list[Figure]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    footnote: str = ""
    command: str = ""  # that flags new rows from a risk of 20% up


class Evidence(NamedTuple):
    """The section's opening sentences, and its panels."""

    lines: list[str]
    panels: list[Panel]


def coverage(facts: RunFacts) -> Coverage | None:
    """What the page says beside each part that comes from the test rows, if it has any."""
    if not any(name.startswith("test_") for name in facts.summary):
        return None
    if not facts.summary["private"]:
        return Coverage("Not covered by epsilon: this run is not private.", True)
    if facts.on_public_data:
        return Coverage("The benchmark's test rows are public, so these figures are exact.", False)
    if not facts.covers_folder:
        return Coverage("Not covered by epsilon: the test figures here are exact, with no noise.", True)
    return Coverage(
        f"Covered by epsilon: these figures come from one noised release about the test "
        f"{plural(facts.summary['unit'])}. A +/- allows for that noise, with about 95% confidence.",
        False,
    )


def evidence(facts: RunFacts) -> Evidence | None:
    """The section, or None for a run whose summary has no evidence."""
    if not (found := facts.summary.get(TEST_EVIDENCE)):
        return None
    noised, names = "drowned_metrics" in facts.summary, facts.outputs
    classes, targets = found.get("classes", []), found.get("targets", [])
    lines = _overview(facts.summary, found) if classes else []
    if classes and facts.settings.get("objective.class_weights"):
        lines.append("This run has class weights, which move the probabilities away from the true rates.")
    if len(shown := classes or targets) < len(names):
        which = "commonest classes in the test rows" if classes else "first targets"
        lines.append(f"Below are the {len(shown)} {which}, of {len(names):,}.")

    panels = [_target(each, names[each["output"]], noised) for each in targets]
    if "confidence" in found:
        figure = _reliability(
            found["confidence"], "probability of the likeliest class", "share right", noised
        )
        panels.append(Panel("The likeliest class of each row", True, [], [figure]))
    own = [_class(each, names[each["output"]], noised, at == 0) for at, each in enumerate(classes)]
    if "positive" in found and (classes[0]["observed_rate"] or 0) > 0.5:
        # Of two classes the rarer is often the one that matters, wherever its name is sorted.
        own = [replace(own[1], open=True), own[0]]
    return Evidence(lines, panels + own)


def _overview(summary: Record, found: Record) -> list[str]:
    """The Brier score and the calibration error, with what each means for this kind of outcome."""
    lines, risk, rate, over = [], "predicted risk", "observed rate", ""
    if "positive" in found:
        lines.append(
            f'The results above are for "{found["positive"]}", the second of the two classes. Each class has '
            "its own plots and table below, where a risk is the predicted probability of that class."
        )
    elif "confidence" in found:
        risk, rate, over = (
            "probability of the likeliest class",
            "share that is right",
            ", summed over the classes",
        )
    elif len(found["classes"]) > 1:
        lines.append("The Brier score and the calibration error are means over the labels.")
    brier, constant, error = (
        measured(f"test_{name}", summary) for name in ("brier", "constant_brier", "calibration_error")
    )
    return [
        *lines,
        f"Brier score: {brier}. This is the mean squared gap between probability and outcome{over}, so "
        f"lower is better. Giving every row the overall rate scores: {constant}.{_verdict(summary)}",
        f"Calibration error: {error}. This is the mean gap between the {risk} and the {rate}, in ten bins "
        "of equal width, so 0.02 means two percentage points. Few test rows raise it by chance alone.",
    ]


def _verdict(summary: Record) -> str:
    """How the Brier score compares with a constant's, unless the noise leaves that open."""
    brier, constant = summary["test_brier"], summary["test_constant_brier"]
    if brier is None or constant is None:
        return ""
    noise = math.hypot(*(summary.get(f"test_{name}_interval", 0) for name in ("brier", "constant_brier")))
    if noise and abs(brier - constant) <= noise:
        return " The noise hides which is better."
    return " The model does better." if brier < constant else " The model does NO better."


def _class(found: Record, name: str, noised: bool, opened: bool) -> Panel:
    """One class against the rest."""
    figures = [
        _reliability(found["reliability"], "predicted risk", "observed rate", noised),
        _precision_recall(found["precision_recall"], found["observed_rate"], noised),
    ]
    lines = [
        f"Mean predicted risk: {_percent(found, 'mean_risk', noised)}. "
        f"Observed rate: {_percent(found, 'observed_rate', noised)}."
    ]
    rows = [
        [f"{row['threshold']:.0%}", *(_percent(row, rate, noised) for rate in _RATES)]
        for row in found["thresholds"]
    ]
    footnote = (
        f'A row is flagged if its risk of "{name}" is at least the threshold. Sensitivity is the share of '
        "the cases that are flagged, and specificity the share of the others that are not. Precision is the "
        "share of the flagged rows that are cases, and NPV the share of the unflagged that are not. Those "
        "two change with how common the cases are."
    )
    if noised and all(row[rate] is None for row in found["thresholds"] for rate in list(_RATES)[1:]):
        rows, footnote = [], f"Sensitivity and specificity by threshold. {_DROWNED}"
    elif noised:
        footnote += ' A figure is "drowned" if the noise leaves it too uncertain to give.'
    option = "--threshold=" if name.startswith("-") else "--threshold "  # or the name would be read as a flag
    command = f"dptrain predict RUN INPUT -o OUT.csv {option}{shlex.quote(f'{name}=0.2')}"
    header = ["Threshold", *_RATES.values()]
    return Panel(f'Finding "{name}"', opened, lines, figures, header, rows, footnote, command)


def _percent(record: Record, name: str, noised: bool) -> str:
    """A share, with its interval if it has one."""
    if record[name] is None:
        return "drowned" if noised else "undefined"
    interval = record.get(f"{name}_interval")
    return f"{record[name]:.1%}" + ("" if interval is None else f" +/- {max(interval, 0.001):.1%}")


def _reliability(groups: list[Record], predicted: str, observed: str, noised: bool) -> Figure:
    xs, ys = ([group[name] for group in groups] for name in ("predicted", "observed"))
    # The shape of the line would be the noise's if that is wider than all the risks lie apart.
    if noised and (not xs or max(xs) - min(xs) <= min(group["observed_interval"] for group in groups)):
        return Figure("Reliability", _DROWNED)
    bars = [_rate_bar(group) for group in groups]
    top = max(*xs, *(high for _, high in bars))
    guide = Guide("perfect calibration", (0, top), (0, top))
    return Figure(
        "Reliability",
        f"Each point is a group of test rows with a similar {predicted}. Points above the dashed line are "
        f"predicted too low, and points below it too high. A bar is a 95% interval for the sampling error"
        f"{' and the noise' * noised}.",
        Plot(predicted, observed, xs, ys, bars=bars, guide=guide, percent=True),
    )


def _rate_bar(group: Record) -> tuple[float, float]:
    """Wilson's interval for a group's observed rate, with each side widened by any noise."""
    rate, weight = group["observed"], _NORMAL_95**2 / group["rows"]
    middle = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    below, above = (
        math.hypot(middle + side * half - rate, group.get("observed_interval", 0)) for side in (-1, 1)
    )
    return max(rate - below, 0), min(rate + above, 1)


def _precision_recall(points: list[Record], rate: float | None, noised: bool) -> Figure:
    if not points:
        return Figure("Precision and recall", _DROWNED if noised else "The test rows have no such case.")
    xs, ys = ([point[name] for point in points] for name in ("sensitivity", "precision"))
    caption = (
        "As the threshold falls, from left to right, more of the cases are found, and more of the flagged "
        "rows tend to be false alarms. Higher is better."
    )
    bars = []
    if noised:
        caption += (
            " A bar is a 95% interval for the noise on the precision. Points that it drowns are left out."
        )
        bars = [
            (max(y - point["precision_interval"], 0), min(y + point["precision_interval"], 1))
            for y, point in zip(ys, points, strict=True)
        ]
    guide = None if rate is None else Guide("flagging at random", (0, 1), (rate, rate))
    plot = Plot("sensitivity (recall)", "precision (PPV)", xs, ys, bars=bars, guide=guide, percent=True)
    return Figure("Precision and recall", caption, plot)


def _target(found: Record, name: str, noised: bool) -> Panel:
    """One predicted quantity."""

    def mean(field: str) -> str:
        value, interval = found[field], found.get(f"{field}_interval")
        if value is None:
            return "drowned"
        return formatted(field, value) + ("" if interval is None else f" +/- {float(f'{interval:.2g}'):g}")

    lines = [f"Mean prediction: {mean('mean_prediction')}. True mean: {mean('true_mean')}."]
    if found.get("mean_error") is not None:
        lines[0] += f" True minus predicted: {mean('mean_error')}."
    if found.get("error_cap") and found["true_mean"] is not None:
        lines.append(
            f"One row's error counts for at most {found['error_cap']:.3g} here. If a few values are far "
            "larger than the rest, the true means are higher than these."
        )
    title, groups = "Observed against predicted", found["groups"]
    figure = Figure(title, _DROWNED)
    if len(groups) >= 1 + noised:
        xs, ys = ([group[field] for group in groups] for field in ("predicted", "observed"))
        halves = [
            group["observed_interval"] if noised else _NORMAL_95 * group["standard_error"] for group in groups
        ]
        bars = [(y - half, y + half) for y, half in zip(ys, halves, strict=True)]
        ends = min(*xs, *ys), max(*xs, *ys)
        figure = Figure(
            title,
            "Each point is a group of test rows with a similar prediction. Points above the dashed line are "
            "predicted too low, and points below it too high. A bar is a 95% interval for "
            f"{'the noise alone' if noised else 'the sampling error'}.",
            Plot("mean prediction", "observed mean", xs, ys, bars=bars, guide=Guide("no bias", ends, ends)),
        )
    return Panel(f'Predicting "{name}"', True, lines, [figure])
