"""The sub-commands. Each takes its own arguments and returns the exit status."""

import json
from argparse import ArgumentParser

from dptrain.allocator import keep_freed_memory
from dptrain.cli import launch
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.export import export
from dptrain.cli.generate import generate
from dptrain.cli.scoring import MOVED, evaluate, explain, predict, user_path
from dptrain.cli.slurm import requeued_on_warning
from dptrain.cli.startup import loading_libraries
from dptrain.config.composition import composed, composed_candidates, saved_settings
from dptrain.config.idle_settings import idle_notes
from dptrain.config.loading import Settings, parse
from dptrain.config.overrides import by_key
from dptrain.errors import DptrainError
from dptrain.reports.formatting import audit_facts
from dptrain.runs.folder import RunFolder, new_run, write_record

_MOST_MEAN_RUNS = 1000


def epsilon(arguments: list[str]) -> int:
    """`dptrain epsilon`: print the budget of a run, without training."""
    parser = ArgumentParser("dptrain epsilon", description="The budget of a run, without training.")
    parser.add_argument("overrides", nargs="*", help="as for training; with dataset.size, no data is read")
    parser.add_argument(
        "--json", action="store_true", help="print the fields of summary.json that need no training"
    )
    options = parser.parse_intermixed_args(arguments)
    settings, _ = composed(options.overrides)
    parse(settings)
    with loading_libraries():
        from dptrain.reports.facts import guarantee, plan_facts
        from dptrain.training.planning import forecast

    plan, scope = forecast(settings, ConsoleObserver(stderr=True).progress)
    _note_idle(settings, options.overrides, ConsoleObserver(stderr=True))
    if options.json:
        print(json.dumps(guarantee(plan, plan.all_charges(), plan.steps, scope), indent=1))
    else:
        ConsoleObserver().facts("Plan", plan_facts(plan, plan.all_charges(), scope))
    return 0


def resume(arguments: list[str]) -> int:
    """`dptrain resume`: continue a stopped run."""
    parser = ArgumentParser(
        "dptrain resume", description="Continue a stopped run, within its original budget."
    )
    parser.add_argument("run", metavar="RUN", type=RunFolder)
    parser.add_argument("overrides", nargs="*", default=[], help=MOVED)
    options = parser.parse_intermixed_args(arguments)
    options.run.refuse_export("checkpoint to resume from")
    with requeued_on_warning():
        launch.resume(saved_settings(options.run.settings(), options.overrides), options.run)
    return 0


def report(arguments: list[str]) -> int:
    """`dptrain report`: write report.html again."""
    parser = ArgumentParser("dptrain report", description="Write report.html for a finished run or a sweep.")
    parser.add_argument("folder", metavar="RUN_OR_SWEEP", type=user_path)
    parser.add_argument(
        "--smooth", type=float, default=0.0, metavar="DECAY", help="smooth the test curves; from 0 to below 1"
    )
    options = parser.parse_args(arguments)
    if not 0 <= options.smooth < 1:
        raise DptrainError(f"--smooth must be at least 0 and below 1, not {options.smooth}")
    with loading_libraries():
        from dptrain.runs.reporting import rewrite_page

    ConsoleObserver().line(f"Wrote {rewrite_page(options.folder, options.smooth)}")
    return 0


def audit(arguments: list[str]) -> int:
    """`dptrain audit`: attack the mechanism. The status is 1 if it leaks more than it claims."""
    parser = ArgumentParser(
        "dptrain audit", description="Attack a run's mechanism with canaries, for a lower bound on epsilon."
    )
    parser.add_argument("overrides", nargs="*", help="as for training; with dataset.size, no data is read")
    options = parser.parse_args(arguments)
    settings, place = composed(options.overrides)
    folder, console = RunFolder(place), ConsoleObserver()
    with new_run(settings, folder):
        with loading_libraries():
            from dptrain.audit.attack import run_audit

        _note_idle(settings, options.overrides, console)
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
    # A search needs noised scores, also on a benchmark.
    scope = [] if "privacy.scope" in by_key(options.overrides) else ["privacy.scope=folder"]
    candidates, place = composed_candidates([*options.overrides, *scope])
    folder, console = RunFolder(place), ConsoleObserver()
    with new_run(candidates[0].settings, folder):
        keep_freed_memory()
        with loading_libraries():
            from dptrain.training.tuning import run_search

        _note_idle(candidates[0].settings, options.overrides, console)
        summary = run_search(candidates, options.mean_runs, folder, console)
    console.line(f"Chosen: {' '.join(map('='.join, summary['search']['chosen'].items()))}", "bold")
    console.finished(summary, str(folder.path), None)  # the time would show the number of runs
    return 0


def budget(arguments: list[str]) -> int:
    """`dptrain budget`: print what an account's runs have spent, and what is left."""
    parser = ArgumentParser(
        "dptrain budget", description="What the runs on an account have spent, and what is left."
    )
    parser.add_argument(
        "account", metavar="ACCOUNT", type=user_path, help="the file that privacy.account names"
    )
    parser.add_argument("--json", action="store_true", help="print the same as JSON")
    options = parser.parse_args(arguments)
    with loading_libraries():
        from dptrain.releases.account import read_account
        from dptrain.reports.account_table import balance_facts, runs_table

    balance, console = read_account(options.account).balance(), ConsoleObserver()
    if options.json:
        print(json.dumps(balance, indent=1))
    else:
        console.table("Runs", *runs_table(balance))
        console.facts("Budget", balance_facts(balance))
    return 0


def _note_idle(settings: Settings, overrides: list[str], console: ConsoleObserver) -> None:
    for note in idle_notes(settings, by_key(overrides)):
        console.note(note)


COMMANDS = {
    command.__name__: command
    for command in (
        epsilon,
        resume,
        evaluate,
        predict,
        generate,
        explain,
        export,
        report,
        audit,
        tune,
        budget,
    )
}
