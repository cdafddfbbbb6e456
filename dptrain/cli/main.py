"""The entry point."""

import signal
import sys
import time

from dptrain.cli.application import train
from dptrain.cli.commands import COMMANDS
from dptrain.cli.console import ConsoleObserver
from dptrain.errors import DptrainError
from dptrain.runs.new_run import leads


def main() -> None:
    """Run the command that sys.argv names, and exit with its status."""
    sys.exit(_run(sys.argv[1:]))


command = main  # the name that installed `dptrain` scripts call


def _run(arguments: list[str]) -> int:
    """The command's exit status. An error that is meant for the user is printed without a traceback."""
    try:
        if arguments and arguments[0] in COMMANDS:
            return COMMANDS[arguments[0]](arguments[1:])
        return train(arguments)
    except DptrainError as error:
        if not leads():
            time.sleep(3)  # if the leader has the same error, it reports it and torchrun ends this rank
        ConsoleObserver(stderr=True).line(f"dptrain: {error}", "red")
        return 1
    except KeyboardInterrupt as interrupt:
        if leads():
            ConsoleObserver(stderr=True).line(f"dptrain: {str(interrupt) or 'Interrupted.'}")
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)  # as a shell reports a signal
