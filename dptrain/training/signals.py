"""Signals that ask a run to stop, which wait until a step has ended and is in a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(KeyboardInterrupt):
    """Raised once the checkpoint is safe. Like any KeyboardInterrupt, it ends a sweep too."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """The signals received so far. A second SIGINT acts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = [signal.SIGINT] if threading.current_thread() is threading.main_thread() else []
    # A launcher that handles SIGTERM itself, as submitit does to requeue a job, keeps it.
    if numbers and not callable(signal.getsignal(signal.SIGTERM)):
        numbers.append(signal.SIGTERM)
    before = [signal.signal(number, note) for number in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
