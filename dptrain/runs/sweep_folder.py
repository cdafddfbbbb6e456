"""A sweep's folder: the status of each job, and what they add up to, whichever launcher ran them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dptrain.config import Config
from dptrain.config.loading import flattened, parse
from dptrain.errors import SettingError
from dptrain.files import level_dates, write_whole
from dptrain.objectives import build_objective
from dptrain.privacy.accounting import spent
from dptrain.privacy.charge import on_both_sides
from dptrain.privacy.count import DEFAULT_DELTA, delta_for
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.renyi import adaptive_runs_epsilon
from dptrain.privacy.sampling import ADD_OR_REMOVE, ZERO_OUT
from dptrain.reports.facts import Scope
from dptrain.reports.page import sweep_page
from dptrain.reports.sweep_table import JobFacts
from dptrain.runs.commitment import adjacency_of, saved_caveats
from dptrain.runs.folder import RunFolder, read_record, write_record

JOB_FILE, SWEEP_FILE = "job.json", "sweep.json"
GRID_SWEEPER = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"  # which looks at no result


@contextmanager
def job_status(folder: Path, number: int, overrides: list[str], adaptive: bool) -> Iterator[None]:
    """Keeps a job's status in its folder, since launchers do not all report on their jobs.

    `adaptive` says that the sweeper may choose a job's settings from the results of others.
    """
    status = {"number": number, "overrides": overrides, "adaptive": adaptive}
    write_record(folder / JOB_FILE, status | {"error": None})
    try:
        yield
    except Exception as error:
        cause = str(error).splitlines()[0] if isinstance(error, SettingError) else "see its message above"
        write_record(folder / JOB_FILE, status | {"error": cause})
        raise


def read_jobs(sweep: Path) -> list[JobFacts]:
    """The jobs that were started below that folder, in their order."""
    jobs = []
    for path in sweep.rglob(JOB_FILE):
        status, folder = read_record(path), RunFolder(path.parent)
        summary = read_record(folder.summary) if folder.summary.exists() else None
        overrides = {
            key.lstrip("+"): value for key, _, value in (text.partition("=") for text in status["overrides"])
        }
        error = None if summary else status["error"] or "did not finish"
        jobs.append(JobFacts(status["number"], overrides, summary, error))
    return sorted(jobs, key=lambda job: job.number)


def composed_totals(sweep: Path) -> list[dict[str, Any]]:
    """One total for each kind of dataset, over all that its jobs were charged for, failed ones too.

    Files of one kind may overlap, so they count as one dataset. Guarantees for different units do not
    imply each other, so they have no total.
    """
    groups = defaultdict(list)
    for path in sorted(sweep.rglob(JOB_FILE), key=lambda path: read_record(path)["number"]):
        folder = RunFolder(path.parent)
        if Ledger(folder.ledger).charges:
            groups[folder.settings()["dataset"]["kind"]].append(folder)
    return [_total(dataset, folders) for dataset, folders in groups.items()]


def write_sweep_files(sweep: Path, jobs: list[JobFacts], totals: list[dict[str, Any]]) -> None:
    """Write sweep.json and report.html. All the files get one date, as a finished run's do."""
    write_record(sweep / SWEEP_FILE, {"composed": totals, "jobs": [asdict(job) for job in jobs]})
    write_whole(RunFolder(sweep).report, sweep_page(jobs, totals))
    paths = [sweep / SWEEP_FILE, RunFolder(sweep).report, *sweep.glob("multirun.yaml"), sweep]
    for status in sweep.rglob(JOB_FILE):
        paths += [status, *RunFolder(status.parent).own_files(), status.parent]
    level_dates(paths, min(path.stat().st_mtime for path in paths))


def _delta(config: Config, folder: RunFolder) -> float:
    """A job's delta: as set, or else from its noised size if it got as far as a plan."""
    if config.privacy.delta is not None:
        return config.privacy.delta
    return delta_for(read_record(folder.plan)["size"]) if folder.plan.exists() else DEFAULT_DELTA


def _total(dataset: str, folders: list[RunFolder]) -> dict[str, Any]:
    configs = [parse(folder.settings()) for folder in folders]
    runs = [Ledger(folder.ledger).charges for folder in folders]
    deltas = list(map(_delta, configs, folders))
    adaptive = any(read_record(folder.path / JOB_FILE)["adaptive"] for folder in folders)
    if adaptive:  # only the first job's delta was chosen from no result
        delta, epsilon = deltas[0], adaptive_runs_epsilon(runs, deltas[0])
    else:
        charges = [charge for run in runs for charge in run]
        same_split = len({repr((c.dataset, c.objective, c.model)) for c in configs}) == 1
        delta = max(deltas)
        epsilon = spent(charges if same_split else on_both_sides(charges), delta).epsilon
    one_unit = (
        len({build_objective(config.objective).unit_identity(config.dataset) for config in configs}) == 1
    )
    scopes = [
        Scope.of(flattened(folder.settings()), "", folder.earlier_runs(), saved_caveats(folder))
        for folder in folders
    ]
    reasons = sorted({reason for scope in scopes for reason in scope.why_not_private(epsilon)})
    return {
        "dataset": dataset,
        "runs": len(folders),
        "epsilon": epsilon if one_unit and math.isfinite(epsilon) else None,
        "delta": delta,
        "adjacency": ADD_OR_REMOVE
        if all(adjacency_of(config) == ADD_OR_REMOVE for config in configs)
        else ZERO_OUT,
        "scope": "folder" if all(config.covers_folder for config in configs) else "training",
        "adaptive": adaptive,
        "private": one_unit and not reasons,
        "reasons": reasons if one_unit else ["the runs protect different units", *reasons],
    }
