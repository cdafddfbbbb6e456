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
from dptrain.reports.formatting import TEST_EVIDENCE
from dptrain.reports.page import sweep_page
from dptrain.reports.sweep_table import JobFacts, SweepTotal
from dptrain.runs.commitment import adjacency_of, saved_caveats
from dptrain.runs.folder import RunFolder, read_record, write_record

JOB_FILE = "job.json"
SWEEP_FILE = "sweep.json"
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
        status = read_record(path)
        overrides = {}
        for override in status["overrides"]:
            key, _, value = override.partition("=")
            overrides[key.lstrip("+")] = value
        summary = _summary_without_evidence(RunFolder(path.parent))
        error = None
        if summary is None:
            error = status["error"] or "did not finish"
        jobs.append(JobFacts(status["number"], overrides, summary, error))
    return sorted(jobs, key=lambda job: job.number)


def composed_totals(sweep: Path) -> list[SweepTotal]:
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


def write_sweep_files(sweep: Path, jobs: list[JobFacts], totals: list[SweepTotal]) -> None:
    """Write sweep.json and report.html. All the files get one date, as a finished run's do."""
    record = {"composed": [asdict(total) for total in totals], "jobs": [asdict(job) for job in jobs]}
    write_record(sweep / SWEEP_FILE, record)
    write_whole(RunFolder(sweep).report, sweep_page(jobs, totals))
    paths = [sweep / SWEEP_FILE, RunFolder(sweep).report, *sweep.glob("multirun.yaml"), sweep]
    for status in sweep.rglob(JOB_FILE):
        paths += [status, *RunFolder(status.parent).own_files(), status.parent]
    level_dates(paths, min(path.stat().st_mtime for path in paths))


def _summary_without_evidence(folder: RunFolder) -> dict[str, Any] | None:
    """A finished job's summary. The data of its plots stays in the job's own folder."""
    if not folder.summary.exists():
        return None
    summary = read_record(folder.summary)
    return {name: value for name, value in summary.items() if not name.startswith(TEST_EVIDENCE)}


def _delta(config: Config, folder: RunFolder) -> float:
    """A job's delta: as set, or else from its noised size if it got as far as a plan."""
    if config.privacy.delta is not None:
        return config.privacy.delta
    return delta_for(read_record(folder.plan)["size"]) if folder.plan.exists() else DEFAULT_DELTA


def _total(dataset: str, folders: list[RunFolder]) -> SweepTotal:
    configs = [parse(folder.settings()) for folder in folders]
    runs = [Ledger(folder.ledger).charges for folder in folders]
    deltas = list(map(_delta, configs, folders))
    adaptive = any(read_record(folder.path / JOB_FILE)["adaptive"] for folder in folders)
    if adaptive:
        delta = deltas[0]  # the later jobs' deltas may have been chosen from results
        epsilon = adaptive_runs_epsilon(runs, delta)
    else:
        charges = [charge for run in runs for charge in run]
        # Jobs that may split the data differently can each train on a unit that another tests on.
        splits = {repr((config.dataset, config.objective, config.model)) for config in configs}
        if len(splits) > 1:
            charges = on_both_sides(charges)
        delta = max(deltas)
        epsilon = spent(charges, delta).epsilon

    reasons = sorted({reason for folder in folders for reason in _why_not_private(folder, epsilon)})
    units = {build_objective(config.objective).unit_identity(config.dataset) for config in configs}
    same_units = len(units) == 1
    if not same_units:
        reasons.insert(0, "the runs protect different units")
    all_add_or_remove = all(adjacency_of(config) == ADD_OR_REMOVE for config in configs)
    return SweepTotal(
        dataset=dataset,
        runs=len(folders),
        epsilon=epsilon if same_units and math.isfinite(epsilon) else None,
        delta=delta,
        adjacency=ADD_OR_REMOVE if all_add_or_remove else ZERO_OUT,
        scope="folder" if all(config.covers_folder for config in configs) else "training",
        adaptive=adaptive,
        private=not reasons,
        reasons=reasons,
    )


def _why_not_private(folder: RunFolder, epsilon: float) -> list[str]:
    """What in one job voids a total of that epsilon."""
    settings = flattened(folder.settings())
    scope = Scope.of(settings, unit="", earlier_runs=folder.earlier_runs(), caveats=saved_caveats(folder))
    return scope.why_not_private(epsilon)
