"""Writing privacy.md and report.html, from the facts in a folder's other files."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from dptrain.config.loading import flattened
from dptrain.errors import DptrainError
from dptrain.files import write_whole
from dptrain.reports.effects_record import Effects
from dptrain.reports.page import run_page, sweep_page
from dptrain.reports.run_facts import Method, RunFacts
from dptrain.reports.statement import statement
from dptrain.runs import migrate
from dptrain.runs.commitment import saved_caveats
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.saved_model import read_encoding
from dptrain.runs.sweep_folder import composed_totals, read_jobs


def write_statement_and_page(folder: RunFolder, summary: dict[str, Any]) -> None:
    """Write both files, for a run that is about to write this summary."""
    facts = run_facts(folder, summary)
    write_whole(folder.statement, statement(facts))
    write_whole(folder.report, run_page(facts))


def rewrite_page(path: Path, smoothing: float = 0.0) -> Path:
    """Write report.html again, for a finished run or a sweep, and return where it is."""
    folder = RunFolder(path)
    if folder.summary.exists() and folder.preprocessing.exists():
        page = run_page(run_facts(folder, read_record(folder.summary)), smoothing)
    elif not folder.in_use and (jobs := read_jobs(path)):
        page = sweep_page(jobs, composed_totals(path))
    else:
        raise DptrainError(f"{path} is neither a finished training run nor a sweep")
    write_whole(folder.report, page)
    return folder.report


def run_facts(folder: RunFolder, summary: dict[str, Any]) -> RunFacts:
    """The facts of the run in that folder, which has or is about to write this summary."""
    encoding = read_encoding(folder)
    settings = flattened(folder.settings())
    metric_lines = folder.metric_lines()
    summary = migrate.with_replacement_epsilon(summary, folder.ledger)
    effects = cast(Effects, read_record(folder.effects)) if folder.effects.exists() else None
    facts = RunFacts.of(summary, settings, encoding, saved_caveats(folder))
    return replace(facts, method=Method.of(summary, settings), metric_lines=metric_lines, effects=effects)
