"""`dptrain [overrides]` and `dptrain -m`: the Hydra application."""

import os
import sys
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from dptrain.cli import launch, sweep
from dptrain.cli.console import ConsoleObserver
from dptrain.config.composition import settings_of, short_errors
from dptrain.config.overrides import for_hydra
from dptrain.errors import DptrainError
from dptrain.reports.formatting import metric_name
from dptrain.runs.folder import RunFolder, leads


class _Refused(BaseException):
    """Takes a DptrainError past Hydra, which would print all the overrides above it."""


def train(arguments: list[str]) -> int:
    """Run one job or a sweep under Hydra, and return the exit status."""
    arguments = for_hydra(arguments)
    if not leads():  # Hydra makes the folder that it is given, and only the leader has one
        arguments = [
            "hydra.run.dir=.",
            *(word for word in arguments if not word.startswith("hydra.run.dir=")),
        ]
    # Hydra's parser wants its overrides in one unbroken stretch.
    switches = [word for word in arguments if word in ("-m", "--multirun")]
    sys.argv[1:] = [*switches, *(word for word in arguments if word not in switches)]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come here, in place of Hydra's own report
    try:
        with short_errors(), sweep.closing_table() as outcome:
            hydra.main("pkg://dptrain.conf", "config", version_base="1.3")(job)()
    except _Refused as refused:
        raise refused.args[0] from None
    except OSError as error:
        raise DptrainError(f"cannot write {error.filename}: {error.strerror}") from error
    return 1 if outcome.failed else 0


def job(config: DictConfig) -> float | None:
    """One run. It returns its metric, for sweepers."""
    runtime = HydraConfig.get()
    folder = RunFolder(runtime.runtime.output_dir)
    if runtime.mode != RunMode.MULTIRUN:
        try:
            return _metric(launch.start(settings_of(config), folder))
        except DptrainError as error:
            if leads():
                folder.remove_if_empty()
            raise _Refused(error) from error
    from dptrain.runs.sweep import job_status  # here, since it brings torch, which --help does not need

    number, overrides = int(runtime.job.num), list(runtime.overrides.task)
    ConsoleObserver().line(f"\nJob {number}: {' '.join(overrides)}", "bold")
    try:
        with job_status(folder.path, number, overrides):
            settings = settings_of(config)
            # A sweep starts in an empty folder, so a run that is here already is this job's, pre-empted.
            return _metric((launch.resume if folder.in_use else launch.start)(settings, folder))
    except DptrainError as error:
        ConsoleObserver(stderr=True).line(f"Job {number} failed: {error}", "red")
        raise


def _metric(summary: dict[str, Any]) -> float | None:
    return summary.get(metric_name(summary))
