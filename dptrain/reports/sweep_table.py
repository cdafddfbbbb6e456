"""What a sweep's jobs show side by side: a table, plots, and the sentence on their total."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dptrain.reports.formatting import label, measured, metric_name, shown
from dptrain.reports.plots import Plot


@dataclass(frozen=True)
class JobFacts:
    """One job of a sweep. It has a summary or an error."""

    number: int
    overrides: dict[str, str]
    summary: dict[str, Any] | None
    error: str | None


@dataclass(frozen=True)
class SweepTotal:
    """The composed guarantee of a sweep's runs on one kind of dataset, as sweep.json holds it."""

    dataset: str
    runs: int
    epsilon: float | None
    delta: float
    adjacency: str
    scope: str
    adaptive: bool  # whether it allows for settings that were chosen from the results of other runs
    private: bool
    reasons: list[str]  # why it is not private


def _swept_keys(jobs: list[JobFacts]) -> list[str]:
    keys = dict.fromkeys(key for job in jobs for key in job.overrides)
    return [key for key in keys if len({job.overrides.get(key) for job in jobs}) > 1]


def table(jobs: list[JobFacts]) -> tuple[list[str], list[list[str]]]:
    """The header, and a row for each job."""
    keys = _swept_keys(jobs)
    metrics = sorted({metric_name(job.summary) for job in jobs if job.summary})
    rows = []
    for job in jobs:
        values = [job.overrides.get(key, "") for key in keys]
        rows.append([str(job.number), *values, *_outcome(job, metrics)])
    return ["job", *keys, "epsilon", *map(label, metrics), "status"], rows


def _outcome(job: JobFacts, metrics: list[str]) -> list[str]:
    """The cells for the job's epsilon, its metrics and its status."""
    if job.summary is None:
        return ["-", *("-" for _ in metrics), f"FAILED: {job.error}"]
    scores = [measured(name, job.summary) if name in job.summary else "-" for name in metrics]
    status = "ok" if job.summary["private"] else "ok, NOT PRIVATE"
    return [shown(job.summary["epsilon"]), *scores, status]


def total_sentence(total: SweepTotal) -> str:
    """One of the sweep's composed totals, in words."""
    runs = f"{total.runs} runs" if total.runs > 1 else "1 run"
    protected = "every unit" if total.scope == "folder" else "units that no run tested on"
    text = (
        f"Composed epsilon of the {runs} on {total.dataset}: {shown(total.epsilon)} at delta {total.delta:g} "
        f"({total.adjacency} adjacency), for {protected}"
    )
    if total.adaptive:
        text += ", allowing for settings that were chosen from results"
    if not total.private:
        text += f". NOT PRIVATE: {'; '.join(total.reasons)}"
    return f"{text}."


def plots(jobs: list[JobFacts]) -> Iterator[Plot]:
    """The metric against epsilon, and against each key that was swept."""
    finished = [(job, job.summary) for job in jobs if job.summary]
    for name in sorted({metric_name(summary) for _, summary in finished}):
        scored = [(job, summary) for job, summary in finished if summary.get(name) is not None]
        if not scored:
            continue
        bounded = [summary for _, summary in scored if summary["epsilon"] is not None]
        if bounded:
            epsilons = [summary["epsilon"] for summary in bounded]
            yield Plot("epsilon", label(name), epsilons, [summary[name] for summary in bounded], joined=False)
        for key in _swept_keys(jobs):
            values = _numbers_or_text([job.overrides.get(key, "") for job, _ in scored])
            yield Plot(key, label(name), values, [summary[name] for _, summary in scored], joined=False)


def _numbers_or_text(values: list[str]) -> list[float] | list[str]:
    try:
        numbers = [float(value) for value in values]
    except ValueError:
        return [value if len(value) <= 24 else f"...{value[-21:]}" for value in values]
    return numbers if all(map(math.isfinite, numbers)) else values
