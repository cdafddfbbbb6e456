"""How epsilon and the metrics are written for people."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

TEST_EVIDENCE = "test_evidence"  # the summary's field with the data of the page's plots and tables
_WORDS = {"auroc": "AUROC", "rmse": "RMSE", "mae": "MAE", "r2": "R2", "iou": "IOU", "brier": "Brier score"}
_SHARES = ("kernels_kept", "test_mean_risk", "test_observed_rate", "test_mean_confidence")
_OF_THE_POSITIVE_CLASS = ("test_average_precision", "test_mean_risk", "test_observed_rate")


def shown(epsilon: float | None) -> str:
    """Rounded up, so that the printed figure is true too."""
    if epsilon is None or math.isinf(epsilon):
        return "unbounded"
    return f"{Context(prec=4, rounding=ROUND_CEILING).create_decimal(repr(epsilon)).normalize():f}"


def shown_below(epsilon: float) -> str:
    """Rounded down to two digits, for an epsilon that is still to be spent."""
    return f"{Context(prec=2, rounding=ROUND_FLOOR).create_decimal(repr(epsilon)).normalize():f}"


def shown_budget(epsilon: float | None, delta: float) -> str:
    """An epsilon, rounded up, with its delta."""
    return f"epsilon {shown(epsilon)} at delta {delta:g}"


def rounded(value: float, digits: int) -> float:
    """The value to that many significant digits."""
    return float(f"{value:.{digits}g}")


def metric_name(summary: dict[str, Any]) -> str:
    """The metric that a run is judged by: its objective's first other than the loss, or else the loss."""
    for name in summary:
        if name.startswith("test_") and not name.endswith("_interval") and name != "test_loss":
            return name
    return "test_loss" if "test_loss" in summary else "test_accuracy"


def label(name: str) -> str:
    """A field's name in words, such as "test AUROC"."""
    return " ".join(_WORDS.get(word, word) for word in name.split("_"))


def formatted(name: str, value: Any) -> str:
    """The value of the metric `name`: a share as a percentage, and any other number to four digits."""
    if value is None:
        return "undefined"
    is_share = "accuracy" in name or name in _SHARES
    return f"{value:.2%}" if is_share else f"{value:.4g}"


def has_noised_metrics(summary: dict[str, Any]) -> bool:
    """Whether its test metrics have noise. Only then does a summary list those that the noise drowns."""
    return "drowned_metrics" in summary


def measured(name: str, fields: dict[str, Any]) -> str:
    """The metric `name` of a summary. A noised one has its interval."""
    if fields[name] is None and f"{name}_interval" in fields:
        return "drowned by the noise"
    if has_noised_metrics(fields):
        return with_interval(name, fields)
    return formatted(name, fields[name])


def with_interval(name: str, fields: dict[str, Any]) -> str:
    """The metric `name`, with its interval if it has one."""
    interval = fields.get(f"{name}_interval")
    if interval is None:
        return formatted(name, fields[name])
    return f"{formatted(name, fields[name])} +/- {formatted(name, rounded(interval, digits=2))}"


def results(summary: dict[str, Any]) -> dict[str, str]:
    """The summary's measurements for people, by their titles."""
    lines = {}
    for name, value in summary.items():
        if not name.startswith(("test_", "baseline_", "kernels_")) or isinstance(value, list | dict):
            continue
        # A noised metric is shown with its interval. An exact metric's interval is a result of its own.
        if name.endswith("_interval") and has_noised_metrics(summary):
            continue
        title = name[0].upper() + label(name)[1:]
        lines[title] = measured(name, summary) + _qualifier(name, summary)
    return lines


def _qualifier(name: str, summary: dict[str, Any]) -> str:
    """What follows a metric's value: the class that it is for, or its cap, or nothing."""
    positive = summary.get(TEST_EVIDENCE, {}).get("positive")
    if positive is not None and name in _OF_THE_POSITIVE_CLASS:
        return f' (of the class "{positive}")'
    caps = summary.get("metric_caps", {})
    if name in caps:
        capped = "row's error" if name == "test_true_mean" else "row"
        return f" (a {capped} counts up to {caps[name]:.3g})"
    return ""


def audit_facts(summary: dict[str, Any]) -> dict[str, str]:
    """An audit's summary, as labelled lines for the console."""
    bound = math.floor(1000 * summary["epsilon_lower_bound"]) / 1000
    return {
        "Claimed epsilon": f"{shown(summary['epsilon'])} at delta {summary['delta']:g}",
        "Lower bound": f"{bound:g}, with {summary['confidence']:.0%} confidence, "
        f"from {summary['canaries']:,} canaries",
        "Verdict": "passed" if summary["audit_passed"] else "FAILED: the mechanism leaks more than it claims",
    }
