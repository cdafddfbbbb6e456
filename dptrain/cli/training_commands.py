"""The sub-commands that take private steps: resume, tune and audit. A plain run is in application.py."""

from argparse import ArgumentParser

from dptrain.allocator import keep_freed_memory
from dptrain.cli import launch
from dptrain.cli.arguments import MOVABLE_HELP, WITHOUT_DATA_HELP, note_idle_settings
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.slurm import requeued_on_warning
from dptrain.cli.startup import loading_libraries
from dptrain.config.composition import composed, composed_candidates, saved_settings
from dptrain.config.overrides import by_key
from dptrain.config.parsed import ParsedSettings
from dptrain.data.images.default_unit import with_default_units
from dptrain.errors import DptrainError
from dptrain.reports.formatting import audit_facts
from dptrain.runs.folder import RunFolder, write_record
from dptrain.runs.new_run import new_run

_MOST_MEAN_RUNS = 1000


def resume(arguments: list[str]) -> int:
    """`dptrain resume`: continue a stopped run."""
    parser = ArgumentParser(
        "dptrain resume", description="Continue a stopped run, within its original budget."
    )
    parser.add_argument("run", metavar="RUN", type=RunFolder)
    parser.add_argument("overrides", nargs="*", default=[], help=MOVABLE_HELP)
    options = parser.parse_intermixed_args(arguments)
    options.run.refuse_export("checkpoint to resume from")
    with requeued_on_warning():
        launch.resume(saved_settings(options.run.settings(), options.overrides), options.run)
    return 0


def audit(arguments: list[str]) -> int:
    """`dptrain audit`: attack the mechanism. The status is 1 if it leaks more than it claims."""
    parser = ArgumentParser(
        "dptrain audit", description="Attack a run's mechanism with canaries, for a lower bound on epsilon."
    )
    parser.add_argument("overrides", nargs="*", help=WITHOUT_DATA_HELP)
    options = parser.parse_args(arguments)
    plain, place = composed(options.overrides)
    settings = ParsedSettings.of(plain)
    folder = RunFolder(place)
    console = ConsoleObserver()
    with new_run(plain, folder):
        with loading_libraries():
            from dptrain.audit.attack import run_audit

        note_idle_settings(plain, options.overrides, console)
        summary = run_audit(settings, console)
        write_record(folder.summary, summary)
    console.facts("Audit", audit_facts(summary) | {"Run folder": str(folder.path)})
    return 0 if summary["audit_passed"] else 1


def tune(arguments: list[str]) -> int:
    """`dptrain tune`: search privately among settings, and leave the best run."""
    parser = ArgumentParser(
        "dptrain tune",
        description="Search among settings, within one privacy.epsilon, and keep the best run.",
    )
    parser.add_argument("overrides", nargs="*", help="as for a sweep, such as optimizer.lr=0.01,0.1,1")
    parser.add_argument(
        "--mean-runs", type=float, default=10.0, metavar="N", help="the mean of the secret number of runs; 10"
    )
    options = parser.parse_intermixed_args(arguments)
    if not 1 < options.mean_runs <= _MOST_MEAN_RUNS:
        raise DptrainError(
            f"--mean-runs must be above 1 and at most {_MOST_MEAN_RUNS}, not {options.mean_runs:g}"
        )
    overrides = list(options.overrides)
    if "privacy.scope" not in by_key(overrides):
        overrides.append("privacy.scope=folder")  # a search needs noised scores, even on a benchmark
    candidates, place = composed_candidates(overrides)
    with_units = with_default_units([each.settings for each in candidates])
    candidates = [each._replace(settings=own) for each, own in zip(candidates, with_units, strict=True)]
    folder = RunFolder(place)
    console = ConsoleObserver()
    with new_run(candidates[0].settings.plain, folder):
        keep_freed_memory()
        with loading_libraries():
            from dptrain.training.tuning import run_search

        note_idle_settings(candidates[0].settings.plain, options.overrides, console)
        summary = run_search(candidates, options.mean_runs, folder, console)
    chosen = " ".join(f"{key}={value}" for key, value in summary["search"]["chosen"].items())
    console.line(f"Chosen: {chosen}", "bold")
    console.finished(summary, str(folder.path), seconds=None)  # the time would show the secret number of runs
    return 0
