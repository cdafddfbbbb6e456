"""Signals that ask a run to stop, which wait until a step has ended and is in a checkpoint."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from dptrain.errors import SettingError

# What `sbatch --signal` is usually told to send before a time limit. Windows has neither.
WARNINGS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
_SECONDS_UNTIL_KILLED = 60  # after its SIGTERM; SLURM's default is 30


class Interrupted(KeyboardInterrupt):
    """Raised once the checkpoint is safe. Like any KeyboardInterrupt, it ends a sweep too."""

    def __init__(self, message: str, signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def stop_at_once(number: int, frame: Any) -> NoReturn:
    """A handler for a time limit's warning. During the steps, `deferred_signals` holds it back."""
    raise Interrupted(f"Stopped by {signal.Signals(number).name}.", number)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """The signals received so far. A second SIGINT acts at once.

    A handler that leads to a requeue is called when the context ends, so after the checkpoint.
    """
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    before = _handlers_to_defer()
    of_submitit = {
        number: handler for number, handler in before.items() if _of_submitit(handler) and _requeues(handler)
    }
    for number in before:
        signal.signal(number, note)
    try:
        yield received
    except Interrupted as stop:
        if of_submitit:
            received.append(stop.signal_number)  # It may have reached only another rank.
            _let_submitit_requeue(of_submitit, received, str(stop))
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if signal.SIGINT in received:
        return
    # After a warning in the last step, what remains, such as the evaluation, may not fit before the limit.
    for number in received:
        if _requeues(before[number]):
            signal.raise_signal(number)


def _handlers_to_defer() -> dict[int, Any]:
    """By signal, the handlers that give way during the steps. Except for SIGINT, a caller's own stay."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    return {number: handler for number, handler in handlers.items() if _gives_way(number, handler)}


def _gives_way(number: int, handler: Any) -> bool:
    if number == signal.SIGINT or _requeues(handler):
        return True
    if number == signal.SIGTERM:
        return _of_submitit(handler) or not callable(handler)
    return number in WARNINGS and "SLURM_JOB_ID" in os.environ and handler == signal.SIG_DFL


def _of_submitit(handler: Any) -> bool:
    return getattr(handler, "__module__", None) == "submitit.core.job_environment"


def _requeues(handler: Any) -> bool:
    return handler is stop_at_once or (_of_submitit(handler) and handler.__name__ != "bypass")


def _let_submitit_requeue(handlers: dict[int, Any], received: list[int], stopped: str) -> None:
    """Call submitit's handler, which exits if it has requeued the job.

    A pre-emption begins with SIGTERM. Then comes either submitit's signal, or SLURM's own kill and requeue.
    """
    deadline = time.monotonic() + _SECONDS_UNTIL_KILLED
    awaited = {signal.SIGINT, *handlers}
    while awaited.isdisjoint(received) and time.monotonic() < deadline:
        time.sleep(0.05)
    if signal.SIGINT in received:
        return
    for number in handlers.keys() & received:
        try:
            handlers[number](number, None)
        except Exception as error:  # it has timed out too often, or scontrol has failed
            raise SettingError(f"{stopped}\nsubmitit did not requeue the job: {error}") from error
