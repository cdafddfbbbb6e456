"""How epsilon and the metrics are written for people."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

TEST_EVIDENCE = "test_evidence"  # the summary's field with the data of the page's plots and tables
_WORDS = {word: word.upper() for word in ("auroc", "rmse", "mae", "r2", "iou")} | {"brier": "Brier score"}
_SHARES = ("kernels_kept", "test_mean_risk", "test_observed_rate", "test_mean_confidence")
_CAPPED = {"test_true_mean": "row's error"}
_OF_THE_POSITIVE_CLASS = ("test_average_precision", "test_mean_risk", "test_observed_rate")


def shown(epsilon: float | None) -> str:
    """Rounded up, so that the printed figure is true too."""
    if epsilon is None or math.isinf(epsilon):
        return "unbounded"
    return f"{Context(prec=4, rounding=ROUND_CEILING).create_decimal(repr(epsilon)).normalize():f}"


def shown_below(epsilon: float) -> str:
    """Rounded down to two digits, for an epsilon that is still to be spent."""
    return f"{Context(prec=2, rounding=ROUND_FLOOR).create_decimal(repr(epsilon)).normalize():f}"


def metric_name(summary: dict[str, Any]) -> str:
    """The metric that a run is judged by: its objective's first other than the loss, or else the loss."""
    names = [name for name in summary if name.startswith("test_") and not name.endswith("_interval")]
    return min(names, key=lambda name: name == "test_loss", default="test_accuracy")


def label(name: str) -> str:
    """A field's name in words, such as "test AUROC"."""
    return " ".join(_WORDS.get(word, word) for word in name.split("_"))


def formatted(name: str, value: Any) -> str:
    """The value of the metric `name`: a share as a percentage, and any other number to four digits."""
    if value is None:
        return "undefined"
    return f"{value:.2%}" if "accuracy" in name or name in _SHARES else f"{value:.4g}"


def _are_noised(fields: dict[str, Any]) -> bool:
    """Whether these are a summary's noised metrics. An exact metric's interval is a result of its own."""
    return "drowned_metrics" in fields


def measured(name: str, fields: dict[str, Any]) -> str:
    """The metric `name` of a summary. A noised one has its interval."""
    if fields[name] is None and f"{name}_interval" in fields:
        return "drowned by the noise"
    return with_interval(name, fields) if _are_noised(fields) else formatted(name, fields[name])


def with_interval(name: str, fields: dict[str, Any]) -> str:
    """The metric `name`, with its interval if it has one."""
    interval = fields.get(f"{name}_interval")
    if interval is None:
        return formatted(name, fields[name])
    return f"{formatted(name, fields[name])} +/- {formatted(name, float(f'{interval:.2g}'))}"


def results(summary: dict[str, Any]) -> dict[str, str]:
    """The summary's measurements, for people."""
    names = [name for name in summary if name.startswith(("test_", "baseline_", "kernels_"))]
    remarks = {
        name: f" (a {_CAPPED.get(name, 'row')} counts up to {cap:.3g})"
        for name, cap in summary.get("metric_caps", {}).items()
    }
    if (positive := summary.get(TEST_EVIDENCE, {}).get("positive")) is not None:
        remarks |= dict.fromkeys(_OF_THE_POSITIVE_CLASS, f' (of the class "{positive}")')
    return {
        name[0].upper() + label(name)[1:]: measured(name, summary) + remarks.get(name, "")
        for name in names
        if not isinstance(summary[name], list | dict)
        and not (_are_noised(summary) and name.endswith("_interval"))
    }


def audit_facts(summary: dict[str, Any]) -> dict[str, str]:
    """An audit's summary, as labelled lines for the console."""
    bound = math.floor(1000 * summary["epsilon_lower_bound"]) / 1000
    return {
        "Claimed epsilon": f"{shown(summary['epsilon'])} at delta {summary['delta']:g}",
        "Lower bound": f"{bound:g}, with {summary['confidence']:.0%} confidence, "
        f"from {summary['canaries']:,} canaries",
        "Verdict": "passed" if summary["audit_passed"] else "FAILED: the mechanism leaks more than it claims",
    }
