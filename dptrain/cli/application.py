"""`dptrain [overrides]` and `dptrain -m`: the Hydra application."""

import math
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from dptrain.cli import launch, sweep
from dptrain.cli.completion import complete
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.flags import CONFIG_NAME, CONFIG_PATH, HYDRA_VERSION, CommandLine
from dptrain.cli.gpus import own_gpu
from dptrain.cli.slurm import is_fixed, requeued_on_warning
from dptrain.cli.startup import loading_libraries
from dptrain.config.composition import settings_of, short_errors
from dptrain.config.overrides import by_key
from dptrain.config.sweeping import leave_out_idle, marked
from dptrain.errors import DptrainError
from dptrain.reports.formatting import metric_name
from dptrain.runs.folder import RunFolder, leads
from dptrain.runs.restarts import restarts
from dptrain.usercode import note_user_code, search_also


class _Refused(BaseException):
    """Takes a DptrainError past Hydra, which would print all the overrides above it."""


def train(arguments: list[str]) -> int:
    """Run one job or a sweep under Hydra, and return the exit status."""
    if "--version" in arguments:  # Hydra would give only its own
        print(f"dptrain {version('dptrain')} (Hydra {hydra.__version__})")
        return 0
    line = CommandLine.of(arguments)
    if line.flags.shell_completion:
        complete(line)
        return 0
    line.check()
    overrides = line.for_hydra(line.is_sweep())
    if line.is_sweep() and line.trains:
        with short_errors():
            overrides = marked(overrides, line.loader, line.config_name)
    if not leads() and restarts() and line.trains and _has_finished(line, overrides):
        return 0  # the leader will not join the other ranks
    if not leads():  # Hydra makes the folder that it is given, and only the leader has one
        overrides = [
            *(word for word in overrides if "hydra.run.dir" not in by_key([word])),
            "hydra.run.dir=.",
        ]
    sys.argv[:] = ["dptrain", *overrides, *line.flag_words()]  # the overrides must be one unbroken stretch
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come here, in place of Hydra's own report
    try:
        with short_errors(lambda: by_key(line.overrides)), sweep.closing_table() as outcome:
            hydra.main(CONFIG_PATH, CONFIG_NAME, version_base=HYDRA_VERSION)(job)()
    except _Refused as refused:
        raise refused.args[0] from None
    except OSError as error:
        raise DptrainError(f"cannot write {error.filename}: {error.strerror}") from error
    return 1 if outcome.failed else 0


def job(config: DictConfig) -> float | None:
    """One run. It returns its metric, for sweepers."""
    runtime = HydraConfig.get()
    if set(runtime.callbacks) - {"sweep"}:  # that one is ours, from conf/runtime.yaml
        note_user_code()
    folder = RunFolder(runtime.runtime.output_dir)
    overrides, typed_in = list(runtime.overrides.task), _folder_left(runtime.runtime.cwd)
    if runtime.mode != RunMode.MULTIRUN:
        for key in by_key(runtime.overrides.hydra):
            if key.replace("/", ".").startswith(("hydra.sweep", "hydra.launcher")) and leads():
                ConsoleObserver().note(f"{key} does nothing without -m.")
        try:
            with requeued_on_warning(is_fixed(runtime.run)):
                return _metric(launch.start(settings_of(config, typed_in), folder, by_key(overrides)))
        except DptrainError as error:
            if leads():
                folder.remove_if_empty()
            raise _Refused(error) from error
    with loading_libraries():  # here, since --help does not need torch
        from dptrain.runs.sweep_folder import GRID_SWEEPER, job_status

    number, console = int(runtime.job.num), ConsoleObserver()
    console.line(f"\nJob {number}: {' '.join(word.removeprefix('++') for word in overrides)}", "bold")
    try:
        with job_status(folder.path, number, overrides, runtime.sweeper._target_ != GRID_SWEEPER):
            left_out = leave_out_idle(config, overrides)
            for key, reason in left_out.items():
                console.note(f"{key} is left out of this job: {reason}.")
            settings = settings_of(config, typed_in)
            with (
                requeued_on_warning(is_fixed(runtime.sweep)),
                own_gpu(Path(runtime.runtime.cwd, runtime.sweep.dir), runtime.launcher, config.device.kind),
            ):
                if folder.holds(settings):  # a sweep starts in an empty folder, so this job was requeued
                    return _metric(launch.resume(settings, folder))
                return _metric(launch.start(settings, folder, by_key(overrides).keys() - left_out.keys()))
    except DptrainError as error:
        ConsoleObserver(stderr=True).line(f"Job {number} failed: {error}", "red")
        raise


def _has_finished(line: CommandLine, overrides: list[str]) -> bool:
    """Whether the folder that the command names holds a finished run."""
    with short_errors():
        config = line.loader.load_configuration(line.config_name, overrides, RunMode.RUN)
        return RunFolder(config.hydra.run.dir).summary.exists()


def _folder_left(typed_in: str) -> Path | None:
    """The folder where the command was typed, if hydra.job.chdir has left it. Modules are found there too."""
    if Path(typed_in) == Path.cwd():
        return None
    search_also(Path(typed_in))
    return Path(typed_in)


def _metric(summary: dict[str, Any]) -> float | None:
    name = metric_name(summary)
    if name in summary.get("drowned_metrics", []):  # a sweeper needs a number, and gets the worst
        return 0.0 if "accuracy" in name else math.inf
    return summary.get(name)
