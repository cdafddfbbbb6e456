"""The page's section on whether the predictions can be trusted, from the summary's `test_evidence`.

All that is made here is plain text and plots: the template escapes it.
"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dptrain.metrics.common import MEASURED_SHARE
from dptrain.reports.formatting import TEST_EVIDENCE, formatted, measured, rounded
from dptrain.reports.phrases import WEIGHTED_BY_PERSON, plural
from dptrain.reports.plots import Guide, Plot
from dptrain.reports.run_facts import RunFacts

_NORMAL_95 = 1.96
_RATES = {
    "flagged": "Flagged",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision (PPV)",
    "negative_predictive_value": "NPV",
}
_DROWNED = "The noise drowns it, so it is not shown. More test rows or a larger epsilon would show it."

Record = dict[str, Any]  # summary.json, or a part of its `test_evidence`


class Coverage(NamedTuple):
    """Whether epsilon covers the test figures, in words."""

    text: str
    alarm: bool


class Figure(NamedTuple):
    """A plot and how to read it, or no plot and the reason."""

    title: str
    caption: str
    plot: Plot | None = None


class Flagging(NamedTuple):
    """A command that flags new rows from some risk up."""

    risk: str
    command: str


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
    flagging: Flagging | None = None


class Evidence(NamedTuple):
    """The section's opening sentences, and its panels."""

    lines: list[str]
    panels: list[Panel]


def coverage(facts: RunFacts) -> Coverage | None:
    """What the page says beside each part that comes from the test rows, if it has any."""
    if not any(name.startswith("test_") for name in facts.summary):
        return None
    if not facts.guarantee.private:
        return Coverage("Not covered by epsilon: this run is not private.", alarm=True)
    if facts.on_public_data:
        return Coverage("The benchmark's test rows are public, so these figures are exact.", alarm=False)
    if not facts.guarantee.covers_folder:
        return Coverage("Not covered by epsilon: the test figures here are exact, with no noise.", alarm=True)
    text = (
        "Covered by epsilon: these figures come from one noised release about the test "
        f"{plural(facts.guarantee.unit)}. A +/- allows for that noise, with at least 95% confidence."
    )
    if share := facts.summary.get(f"test_{MEASURED_SHARE}"):
        text += f" The figures and counts are those of a random {share:.0%} of them."
    if facts.has_person_ids:
        text += f" {WEIGHTED_BY_PERSON}"
    return Coverage(text, alarm=False)


def evidence(facts: RunFacts) -> Evidence | None:
    """The section, or None for a run whose summary has no evidence."""
    record = facts.summary.get(TEST_EVIDENCE)
    if not record:
        return None
    noised = facts.metric_noise.noised
    names = facts.preprocessing.outputs
    classes = record.get("classes", [])
    targets = record.get("targets", [])

    lines = []
    if classes:
        lines += _overview(facts.summary, record)
        if facts.has_class_weights:
            lines.append("This run has class weights, which move the probabilities away from the true rates.")
        if len(classes) < len(names):
            lines.append(
                f"Below are the {len(classes)} commonest classes in the test rows, of {len(names):,}."
            )
    elif len(targets) < len(names):
        lines.append(f"Below are the {len(targets)} first targets, of {len(names):,}.")

    panels = [_target_panel(target, names[target["output"]], noised) for target in targets]
    if "confidence" in record:
        figure = _reliability(
            record["confidence"], "probability of the likeliest class", "share right", noised
        )
        panels.append(Panel("The likeliest class of each row", open=True, lines=[], figures=[figure]))
    class_panels = [
        _class_panel(record_of_class, names[record_of_class["output"]], noised, opened=number == 0)
        for number, record_of_class in enumerate(classes)
    ]
    if "positive" in record and (classes[0]["observed_rate"] or 0) > 0.5:
        # Of two classes the rarer is often the one that matters, wherever its name is sorted.
        commoner, rarer = class_panels
        class_panels = [replace(rarer, open=True), commoner]
    return Evidence(lines, panels + class_panels)


def _overview(summary: Record, record: Record) -> list[str]:
    """The Brier score and the calibration error, with what each means for this kind of outcome."""
    lines = []
    risk = "predicted risk"
    rate = "observed rate"
    over = ""
    if "positive" in record:
        lines.append(
            f'The results above are for "{record["positive"]}", the second of the two classes. Each class '
            "has its own plots and table below, where a risk is the predicted probability of that class."
        )
    elif "confidence" in record:
        risk = "probability of the likeliest class"
        rate = "share that is right"
        over = ", summed over the classes"
    elif len(record["classes"]) > 1:
        lines.append("The Brier score and the calibration error are means over the labels.")
    if all(summary[name] is None for name in ("test_brier", "test_calibration_error")):
        return [*lines[:1], f"The Brier score and the calibration error. {_DROWNED}"]
    brier = measured("test_brier", summary)
    constant = measured("test_constant_brier", summary)
    error = measured("test_calibration_error", summary)
    return [
        *lines,
        f"Brier score: {brier}. This is the mean squared gap between probability and outcome{over}, so "
        f"lower is better. Giving every row the overall rate scores: {constant}.{_verdict(summary)}",
        f"Calibration error: {error}. This is the mean gap between the {risk} and the {rate}, in ten bins "
        "of equal width, so 0.02 means two percentage points. Few test rows raise it by chance alone.",
    ]


def _verdict(summary: Record) -> str:
    """How the Brier score compares with a constant's, unless the noise leaves that open."""
    brier = summary["test_brier"]
    constant = summary["test_constant_brier"]
    if brier is None or constant is None:
        return ""
    noise = math.hypot(summary.get("test_brier_interval", 0), summary.get("test_constant_brier_interval", 0))
    if noise and abs(brier - constant) <= noise:
        return " The noise hides which is better."
    return " The model does better." if brier < constant else " The model does NO better."


def _class_panel(record: Record, name: str, noised: bool, opened: bool) -> Panel:
    """One class against the rest."""
    figures = [
        _reliability(record["reliability"], "predicted risk", "observed rate", noised),
        _precision_recall(record["precision_recall"], record["observed_rate"], noised),
    ]
    lines = [
        f"Mean predicted risk: {_percent(record, 'mean_risk', noised)}. "
        f"Observed rate: {_percent(record, 'observed_rate', noised)}."
    ]
    rows = [
        [f"{row['threshold']:.0%}", *(_percent(row, rate, noised) for rate in _RATES)]
        for row in record["thresholds"]
    ]
    footnote = (
        f'A row is flagged if its risk of "{name}" is at least the threshold. Sensitivity is the share of '
        "the cases that are flagged, and specificity the share of the others that are not. Precision is the "
        "share of the flagged rows that are cases, and NPV the share of the unflagged that are not. Those "
        "two change with how common the cases are."
    )
    rates_against_labels = [rate for rate in _RATES if rate != "flagged"]
    all_drowned = all(row[rate] is None for row in record["thresholds"] for rate in rates_against_labels)
    if noised and all_drowned:
        rows = []
        footnote = f"Sensitivity and specificity by threshold. {_DROWNED}"
    elif noised:
        footnote += ' A figure is "drowned" if the noise leaves it too uncertain to give.'
    header = ["Threshold", *_RATES.values()]
    return Panel(f'Finding "{name}"', opened, lines, figures, header, rows, footnote, _flagging(record, name))


def _flagging(record: Record, name: str) -> Flagging | None:
    """A first threshold to try. The mean risk is among the rows' risks, so it flags some and not all."""
    clear = [rate for rate in ("mean_risk", "observed_rate") if _is_above_zero(record, rate)]
    if not clear:
        return None
    usual_risk = record[clear[0]]
    threshold = min(rounded(usual_risk, digits=2), 0.99)
    option = "--threshold=" if name.startswith("-") else "--threshold "  # or the name would be read as a flag
    command = f"dptrain predict RUN INPUT -o OUT.csv {option}{shlex.quote(f'{name}={threshold:g}')}"
    return Flagging(f"{100 * threshold:g}%", command)


def _is_above_zero(record: Record, name: str) -> bool:
    """Whether a share is given, and is more than any noise on it."""
    return record[name] is not None and record[name] > (record.get(f"{name}_interval") or 0)


def _percent(record: Record, name: str, noised: bool) -> str:
    """A share, with its interval if it has one."""
    if record[name] is None:
        return "drowned" if noised else "undefined"
    interval = record.get(f"{name}_interval")
    if interval is None:
        return f"{record[name]:.1%}"
    return f"{record[name]:.1%} +/- {max(interval, 0.001):.1%}"


def _reliability(groups: list[Record], predicted: str, observed: str, noised: bool) -> Figure:
    xs = [group["predicted"] for group in groups]
    ys = [group["observed"] for group in groups]
    # If the noise on every point is wider than the range of the risks, the line would show only noise.
    if noised and (not xs or max(xs) - min(xs) <= min(group["observed_interval"] for group in groups)):
        return Figure("Reliability", _DROWNED)
    bars = [_rate_bar(group) for group in groups]
    top = max(*xs, *(high for _, high in bars))
    guide = Guide("perfect calibration", (0, top), (0, top))
    uncertainty = "the sampling error and the noise" if noised else "the sampling error"
    return Figure(
        "Reliability",
        f"Each point is a group of test rows with a similar {predicted}. Points above the dashed line are "
        f"predicted too low, and points below it too high. A bar is a 95% interval for {uncertainty}.",
        Plot(predicted, observed, xs, ys, bars=bars, guide=guide, percent=True),
    )


def _rate_bar(group: Record) -> tuple[float, float]:
    """Wilson's interval for a group's observed rate, with each side widened by any noise."""
    rate = group["observed"]
    weight = _NORMAL_95**2 / group["rows"]
    middle = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    noise = group.get("observed_interval", 0)
    below = math.hypot(middle - half - rate, noise)
    above = math.hypot(middle + half - rate, noise)
    return max(rate - below, 0), min(rate + above, 1)


def _precision_recall(points: list[Record], rate: float | None, noised: bool) -> Figure:
    if not points:
        return Figure("Precision and recall", _DROWNED if noised else "The test rows have no such case.")
    xs = [point["sensitivity"] for point in points]
    ys = [point["precision"] for point in points]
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


def _target_panel(record: Record, name: str, noised: bool) -> Panel:
    """One predicted quantity."""
    capped = "capped_" if "capped_true_mean" in record else ""
    lines = [
        f"Mean prediction: {_mean(record, f'{capped}mean_prediction')}. "
        f"True mean: {_mean(record, f'{capped}true_mean')}."
    ]
    if capped and record.get("range"):
        low, high = record["range"]
        lines[0] = (
            f"Here and in the plot, values are cut to the range from {low:.4g} to {high:.4g}, so a few very "
            f"large ones count for less than they would. After that cut: {lines[0]}"
        )
    elif record.get("error_cap"):  # format 1 also has runs that capped the errors
        lines.append(f"One row's error counts for at most {record['error_cap']:.3g} here.")
    figure = _observed_against_predicted(record["groups"], noised)
    return Panel(f'Predicting "{name}"', open=True, lines=lines, figures=[figure])


def _mean(record: Record, name: str) -> str:
    """A mean of a quantity, with its interval if it has one."""
    if record[name] is None:
        return "drowned"
    text = formatted(name, record[name])
    interval = record.get(f"{name}_interval")
    if interval is not None:
        text += f" +/- {rounded(interval, digits=2):g}"
    return text


def _observed_against_predicted(groups: list[Record], noised: bool) -> Figure:
    title = "Observed against predicted"
    fewest_groups = 2 if noised else 1
    if len(groups) < fewest_groups:
        return Figure(title, _DROWNED)
    xs = [group["predicted"] for group in groups]
    ys = [group["observed"] for group in groups]
    if noised:
        uncertainty = "the noise alone"
        margins = [group["observed_interval"] for group in groups]
    else:
        uncertainty = "the sampling error"
        margins = [_NORMAL_95 * group["standard_error"] for group in groups]
    bars = [(y - margin, y + margin) for y, margin in zip(ys, margins, strict=True)]
    ends = (min(*xs, *ys), max(*xs, *ys))
    return Figure(
        title,
        "Each point is a group of test rows with a similar prediction. Points above the dashed line are "
        f"predicted too low, and points below it too high. A bar is a 95% interval for {uncertainty}.",
        Plot("mean prediction", "observed mean", xs, ys, bars=bars, guide=Guide("no bias", ends, ends)),
    )
