"""What a sweep's jobs show side by side: a table, plots, and the sentence on their total."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dptrain.reports.formatting import TEST_EVIDENCE, label, measured, metric_name, shown
from dptrain.reports.plots import Plot


@dataclass(frozen=True)
class JobFacts:
    """One job of a sweep. It has a summary or an error."""

    number: int
    overrides: dict[str, str]
    summary: dict[str, Any] | None
    error: str | None

    def __post_init__(self) -> None:
        if self.summary:  # the data of a job's plots stays in the job's own folder
            kept = {name: value for name, value in self.summary.items() if not name.startswith(TEST_EVIDENCE)}
            object.__setattr__(self, "summary", kept)


def _swept_keys(jobs: list[JobFacts]) -> list[str]:
    keys = dict.fromkeys(key for job in jobs for key in job.overrides)
    return [key for key in keys if len({job.overrides.get(key) for job in jobs}) > 1]


def table(jobs: list[JobFacts]) -> tuple[list[str], list[list[str]]]:
    """The header, and a row for each job."""
    keys = _swept_keys(jobs)
    metrics = sorted({metric_name(job.summary) for job in jobs if job.summary})

    def outcome(job: JobFacts) -> list[str]:
        if job.summary is None:
            return ["-", *("-" for _ in metrics), f"FAILED: {job.error}"]
        scores = [measured(name, job.summary) if name in job.summary else "-" for name in metrics]
        return [shown(job.summary["epsilon"]), *scores, "ok" if job.summary["private"] else "ok, NOT PRIVATE"]

    rows = [[str(job.number), *(job.overrides.get(key, "") for key in keys), *outcome(job)] for job in jobs]
    return ["job", *keys, "epsilon", *map(label, metrics), "status"], rows


def total_sentence(total: dict[str, Any]) -> str:
    """One of the sweep's composed totals, in words."""
    runs = f"{total['runs']} runs" if total["runs"] > 1 else "1 run"
    return (
        f"Composed epsilon of the {runs} on {total['dataset']}: {shown(total['epsilon'])} "
        f"at delta {total['delta']:g} ({total['adjacency']} adjacency), "
        + ("for every unit" if total["scope"] == "folder" else "for units that no run tested on")
        + (", allowing for settings that were chosen from results." if total["adaptive"] else ".")
    ) + ("" if total["private"] else f" NOT PRIVATE: {'; '.join(total['reasons'])}.")


def plots(jobs: list[JobFacts]) -> Iterator[Plot]:
    """The metric against epsilon, and against each key that was swept."""
    done = [(job, job.summary) for job in jobs if job.summary]
    for name in sorted({metric_name(summary) for _, summary in done}):
        scored = [(job, summary) for job, summary in done if summary.get(name) is not None]
        if bounded := [summary for _, summary in scored if summary["epsilon"] is not None]:
            yield Plot(
                "epsilon",
                label(name),
                [s["epsilon"] for s in bounded],
                [s[name] for s in bounded],
                joined=False,
            )
        for key in _swept_keys(jobs) if scored else []:
            xs = _numbers_or_text([job.overrides.get(key, "") for job, _ in scored])
            yield Plot(key, label(name), xs, [summary[name] for _, summary in scored], joined=False)


def _numbers_or_text(values: list[str]) -> list[float] | list[str]:
    try:
        numbers = [float(value) for value in values]
    except ValueError:
        return [value if len(value) <= 24 else f"...{value[-21:]}" for value in values]
    return numbers if all(map(math.isfinite, numbers)) else values
