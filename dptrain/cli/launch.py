"""Starting or continuing one run in its folder. torch is imported only once the settings have passed."""

import time
from typing import Any

from dptrain.cli.allocator import keep_freed_memory
from dptrain.cli.console import ConsoleObserver
from dptrain.config.loading import Settings
from dptrain.observer import Observer
from dptrain.runs.folder import RunFolder, leads, new_run, read_record


def start(settings: Settings, folder: RunFolder) -> dict[str, Any]:
    """Train a new run in a free folder, and return its summary."""
    with new_run(settings, folder) as locked:
        return _train(settings, locked)


def resume(settings: Settings, folder: RunFolder) -> dict[str, Any]:
    """Continue the run in that folder, unless it has finished, and return its summary."""
    if not folder.summary.exists():
        if not leads():
            return _train(settings, None)
        with folder.locked():
            if not folder.summary.exists():  # its last writer may have finished meanwhile
                return _train(settings, folder)
    if leads():
        ConsoleObserver().line(f"{folder.path} has finished: there is nothing to resume.")
    return read_record(folder.summary)


def _train(settings: Settings, folder: RunFolder | None) -> dict[str, Any]:
    began = time.monotonic()
    keep_freed_memory()
    from dptrain.training.job import run_job

    if folder is None:
        return run_job(settings, None, Observer())
    console = ConsoleObserver()
    summary = run_job(settings, folder, console)
    console.finished(summary, str(folder.path), time.monotonic() - began)
    return summary
