"""Tab completion. It is Hydra's own, with the sub-commands added, and with its answers made safe for bash."""

import io
import os
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from dptrain.cli.commands import COMMANDS
from dptrain.config.known_keys import GROUPS
from dptrain.config.overrides import by_key
from dptrain.errors import SettingError

_SHELLS = ("bash", "fish", "zsh")
_TAKE_ANY_SETTING = ("check", "epsilon", "tune", "audit")  # the other sub-commands take files
# Bash expands each answer as if it had been typed, so it would run a file named $(command).
_SAFE_ANSWER = re.compile(r"[\w.,/=+@%:~-]+")


def complete(overrides: list[str], run_hydra: Callable[[list[str]], None]) -> None:
    """`dptrain -sc`: print a shell's script, or the ways to finish the command line in $COMP_LINE."""
    action, _, shell = " ".join(overrides).partition("=")
    if action not in ("install", "uninstall", "query") or shell not in _SHELLS:
        raise SettingError(f"-sc takes install=SHELL or uninstall=SHELL, for {', '.join(_SHELLS)}")
    if action == "query":
        sys.stdout.writelines(f"{answer}\n" for answer in _answers(run_hydra))
        return
    if action == "uninstall" and shell != "fish":
        print("complete -r dptrain")  # Hydra removes its function, and leaves the rule that calls it
    run_hydra(["-sc", *overrides])


def _answers(run_hydra: Callable[[list[str]], None]) -> list[str]:
    """The ways to finish the word before the cursor. Without any, bash and zsh offer the names of files."""
    line = os.environ.get("COMP_LINE", "")
    cursor = int(os.environ.get("COMP_POINT") or len(line))
    arguments = line[:cursor].lstrip().partition(" ")[2]
    *earlier, word = re.split(r"\s+", arguments.lstrip())
    takes_files = bool(earlier) and earlier[0] in COMMANDS and earlier[0] not in _TAKE_ANY_SETTING
    if takes_files or word.startswith("-"):
        return []
    # Only the options decide which keys exist. Hydra could not parse a sub-command, or an unquoted path.
    options = [f"{key}={value.split(',')[0]}" for key, value in by_key(earlier).items() if key in GROUPS]
    os.environ["COMP_LINE"] = " ".join(["dptrain", *options, word])
    with redirect_stdout(io.StringIO()) as printed, suppress(HydraException, OmegaConfBaseException, OSError):
        run_hydra(["-sc", "query=fish"])  # for fish, Hydra prints one answer a line
    answers = printed.getvalue().splitlines()
    if not earlier:
        answers += COMMANDS
    return sorted(answer for answer in answers if answer.startswith(word) and _SAFE_ANSWER.fullmatch(answer))
