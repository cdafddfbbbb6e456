"""The entry point."""

import signal
import sys
import time

from dptrain.cli.application import train
from dptrain.cli.commands import COMMANDS
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.startup import end_process
from dptrain.errors import DptrainError
from dptrain.runs.folder import leads


def main() -> None:
    """Run the command that sys.argv names, and exit with its status."""
    sys.exit(_status())


def command() -> None:
    """The same for the installed `dptrain`, which has no caller to return to, and so can end sooner."""
    end_process(_status())


def _status() -> int:
    arguments = sys.argv[1:]
    try:
        # A sub-command's word must be off the arguments before Hydra sees them.
        named = arguments and arguments[0] in COMMANDS
        status = COMMANDS[arguments[0]](arguments[1:]) if named else train(arguments)
    except DptrainError as error:
        if not leads():
            time.sleep(3)  # if the leader has the same error, it reports it and torchrun ends this rank
        ConsoleObserver(stderr=True).line(f"dptrain: {error}", "red")
        status = 1
    except KeyboardInterrupt as interrupt:
        if leads():
            ConsoleObserver(stderr=True).line(f"dptrain: {str(interrupt) or 'Interrupted.'}")
        status = 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    return status
