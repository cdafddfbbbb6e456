"""Starting or continuing one run in its folder. torch is imported only once the settings have passed."""

import time
from collections.abc import Collection
from typing import Any

from dptrain.allocator import keep_freed_memory
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.startup import loading_libraries
from dptrain.config.idle_settings import idle_notes
from dptrain.config.known_keys import is_benchmark
from dptrain.config.parsed import ParsedSettings
from dptrain.findings.about_runs import RestartedInNewFolder
from dptrain.findings.about_settings import OutsideTheScope
from dptrain.observer import Observer
from dptrain.reports.wording import words
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.moved import moves_explained, remember_places
from dptrain.runs.new_run import is_restart_of, leads, new_run
from dptrain.runs.restarts import restarts


class _Resuming(ConsoleObserver):
    """The console of a resumed run. It also saves the new paths of files that have moved.

    It does that when it hears the plan, because the files have passed every check by then.
    """

    def __init__(self, settings: ParsedSettings, folder: RunFolder) -> None:
        super().__init__()
        self._settings = settings
        self._folder = folder

    def planned(self, facts: dict[str, str], private: bool) -> None:
        """Save the places, and print the plan."""
        remember_places(self._folder, self._settings.plain)
        super().planned(facts, private)


def start(settings: ParsedSettings, folder: RunFolder, typed: Collection[str] = ()) -> dict[str, Any]:
    """Train a new run in a free folder, and return its summary. `typed` are the keys of the overrides.

    A job that SLURM has started again continues its own run.
    """
    if leads() and is_restart_of(settings.plain, folder):
        return resume(settings, folder)
    with new_run(settings.plain, folder, resumable=True) as locked:
        console = ConsoleObserver()
        if locked is not None:  # only the leader has the folder, and only it speaks
            for finding in idle_notes(settings.plain, typed):
                console.note(finding)
            if restarts():
                console.note(RestartedInNewFolder())
        return _train(settings, locked, console)


def resume(settings: ParsedSettings, folder: RunFolder) -> dict[str, Any]:
    """Continue the run in that folder, unless it has finished, and return its summary."""
    if not folder.summary.exists():
        console = _Resuming(settings, folder)
        if not leads():
            return _train(settings, None, console)
        with folder.locked(), moves_explained(settings.plain):
            if not folder.summary.exists():  # its last writer may have finished meanwhile
                return _train(settings, folder, console)
    summary = read_record(folder.summary)
    if leads():
        ConsoleObserver().line(f"{folder.path} has finished: there is nothing to resume.")
    return summary


def _train(settings: ParsedSettings, folder: RunFolder | None, console: ConsoleObserver) -> dict[str, Any]:
    """Run the job, and print its result. Ranks other than the leader have no `folder`, and print nothing."""
    began = time.monotonic()
    keep_freed_memory()
    with loading_libraries():
        from dptrain.training.job import run_job

    if folder is None:
        return run_job(settings, None, Observer())
    summary = run_job(settings, folder, console)
    console.finished(summary, str(folder.path), time.monotonic() - began)
    if summary["private"] and summary["scope"] != "folder" and not is_benchmark(settings.config.dataset.kind):
        console.line(words(OutsideTheScope(summary["unit"], summary["held_out_share"])), "yellow")
    return summary
