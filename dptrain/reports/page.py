"""report.html: one offline page, for a run or for a sweep. The template escapes every text."""

import base64
from importlib.resources import files
from typing import Any

import jinja2

from dptrain.reports import effects_page, sweep_table
from dptrain.reports.answers import YES, answers
from dptrain.reports.evidence import coverage, evidence
from dptrain.reports.facts import RunFacts
from dptrain.reports.formatting import label, metric_name, results, shown
from dptrain.reports.plots import Plot
from dptrain.reports.statement import early_stop, public_data_lines, sections

_WHERE_THEY_VARY = ("clip_norm", "noise_multiplier", "kernels_kept")


def run_page(facts: RunFacts, smoothing: float = 0.0) -> str:
    """A run's guarantee, results, evidence, statement and settings. `smoothing` acts on the test curves."""
    summary, plots = facts.summary, []
    for name in dict.fromkeys((metric_name(summary), "epsilon", "test_loss", *_WHERE_THEY_VARY)):
        points = [(line["epoch"], line[name]) for line in facts.metric_lines if line.get(name) is not None]
        once = len(points) == 1 and f"{name}_interval" in summary  # a noised figure without looks is no curve
        if not once and len({value for _, value in points}) > (name in _WHERE_THEY_VARY):
            xs, ys = zip(*points, strict=True)
            plots.append(Plot("epoch", label(name), xs, ys, smoothing=smoothing * name.startswith("test_")))
    budget = f"epsilon {shown(summary['epsilon'])} at delta {summary['delta']:g} for one {summary['unit']}"
    private = " ".join([f"Differentially private: {budget}.", *early_stop(summary)])
    return _rendered(
        title="dptrain run report",
        leads=[
            *((f"{each.question} {each.word}. {each.reason}", each.word != YES) for each in answers(facts)),
            *((line, False) for line in public_data_lines(facts)),
            (private, False) if summary["private"] else ("This run is NOT private.", True),
        ],
        results={"heading": "Results", "header": [], "rows": results(summary).items()},
        coverage=coverage(facts),
        evidence=evidence(facts),
        effects=facts.effects and effects_page.section(facts.effects, summary),
        plots=plots,
        sections=sections(facts),
        matrix=summary.get("test_confusion_matrix"),
        classes=facts.outputs,
        settings=[(key, value) for key, value in facts.settings.items() if value is not None],
    )


def sweep_page(jobs: list[sweep_table.JobFacts], totals: list[dict[str, Any]]) -> str:
    """A sweep's composed guarantee, its table of runs, and plots of their metric."""
    header, rows = sweep_table.table(jobs)
    return _rendered(
        title="dptrain sweep report",
        leads=[(sweep_table.total_sentence(total), not total["private"]) for total in totals],
        results={"heading": "Runs", "header": header, "rows": rows},
        plots=sweep_table.plots(jobs),
        sections={},
    )


def _rendered(**values: Any) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = files("dptrain.reports").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(values)
