"""The checks that open a sweep, and the table that closes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from dptrain.cli.console import ConsoleObserver
from dptrain.cli.gpus import offer_gpus
from dptrain.cli.slurm import allow_requeues
from dptrain.config.overrides import by_key
from dptrain.errors import DptrainError
from dptrain.findings.about_settings import RunFolderInSweep
from dptrain.runs import restarts
from dptrain.world_size import rank_count


class SweepStart(Callback):
    """What Hydra calls before a sweep's first job. conf/runtime.yaml and stored sweeps name this class.

    Hydra skips its closing callback after a failed job. So this one leaves the sweep's folder in `folder`,
    and `closing_table` ends the sweep.
    """

    folder: ClassVar[Path | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Note the sweep's folder, and refuse one that is in use."""
        folder = Path(config.hydra.sweep.dir)
        # SystemExit, because Hydra turns an ordinary exception in a callback into a warning.
        if rank_count() > 1:
            raise SystemExit(
                "dptrain: -m does not run under torchrun: use hydra/launcher=joblib or submitit_slurm"
            )
        in_use = any(folder.rglob("ledger.jsonl")) or any(folder.rglob("job.json"))
        if in_use and not _is_restart(config, folder):
            raise SystemExit(f"dptrain: {folder} already holds runs: choose another hydra.sweep.dir")
        if "hydra.run.dir" in by_key(config.hydra.overrides.hydra):
            ConsoleObserver().note(RunFolderInSweep())
        restarts.claim(folder)
        allow_requeues(config.hydra)
        offer_gpus(config.hydra.launcher)
        SweepStart.folder = folder


def _is_restart(config: DictConfig, folder: Path) -> bool:
    """Whether SLURM has started the sweep of that folder again. Only a grid repeats the same jobs."""
    saved = folder / "multirun.yaml"
    if not (restarts.is_own(folder) and saved.is_file()):
        return False
    from dptrain.runs.sweep_folder import GRID_SWEEPER

    before = OmegaConf.load(saved).hydra
    return (
        before.overrides.task == config.hydra.overrides.task
        and before.sweeper == config.hydra.sweeper
        and before.sweeper._target_ == GRID_SWEEPER
    )


@dataclass
class Outcome:
    """Whether any job failed. `closing_table` fills this in when the sweep has ended."""

    failed: bool = False


@contextmanager
def closing_table() -> Iterator[Outcome]:
    """Prints the table however the sweep ends. A failure that the table shows is not raised again."""
    outcome = Outcome()
    SweepStart.folder = None  # it stays so for a single run, which gets no table
    try:
        yield outcome
    except BaseException as error:
        outcome.failed = _close(SweepStart.folder)
        if not (outcome.failed and isinstance(error, DptrainError)):
            raise
    else:
        outcome.failed = _close(SweepStart.folder)


def _close(folder: Path | None) -> bool:
    """Print and save what the jobs add up to. Returns whether any failed."""
    if folder is None:
        return False
    from dptrain.reports.sweep_table import table, total_sentence
    from dptrain.runs.sweep_folder import composed_totals, read_jobs, write_sweep_files

    jobs = read_jobs(folder)
    if not jobs:
        return False
    totals = composed_totals(folder)
    console = ConsoleObserver()
    console.line("")
    console.table("Sweep", *table(jobs))
    for total in totals:
        console.line(total_sentence(total))
    write_sweep_files(folder, jobs, totals)
    console.line(f"Sweep folder: {folder}")
    return any(job.error for job in jobs)
