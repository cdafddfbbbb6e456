"""A process that runs functions within a time limit, and is replaced when one of them takes it down."""

import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection

from dptrain.errors import brief


@dataclass(frozen=True)
class Failure:
    """Why there is no result: a few words for a table, and any details."""

    cause: str
    details: str = ""


class Worker:
    def __init__(self) -> None:
        self._process = None

    def call(self, seconds: float, function: Callable, *arguments: object) -> object:
        """The function's result or a Failure, after `seconds` at the latest, start-up included."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((function, arguments))
            late = False, Failure(f"over {seconds:.0f} s")
            returned, result = self._pipe.recv() if self._pipe.poll(seconds) else late
        except (EOFError, ConnectionError):
            returned, result = (
                False,
                Failure("crashed", "its process died; the host may have run out of memory"),
            )
        if not returned:
            self.close()
        return result

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join(1)  # a process that hangs in a driver may never end
            self._process = None


def _serve(pipe: Connection) -> None:
    while True:
        try:
            function, arguments = pipe.recv()
            pipe.send((True, function(*arguments)))
        except Exception as error:
            pipe.send((False, Failure("fails", brief(error))))
            return
