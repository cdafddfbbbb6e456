"""Tab completion. Hydra's shell scripts install it, and their queries are answered here.

Hydra's own answers know no sub-command and no choice of a setting, and fail on values that we quote for it.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra._internal.hydra import Hydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dptrain.cli.commands import COMMANDS
from dptrain.cli.flags import CommandLine, hydra_parser
from dptrain.config.composition import unresolved
from dptrain.config.loading import GROUPS, KEYS, MOVABLE
from dptrain.config.overrides import by_key
from dptrain.errors import SettingError

_ON_A_RUN = ("resume", "evaluate", "predict", "explain", "export", "report", "budget")
_FLAGS = {
    "evaluate": ("--support",),
    "predict": ("--output", "--keep", "--threshold", "--reasons", "--score", "--support"),
    "explain": ("--output", "--score", "--support"),
    "export": ("--output",),
}
_FOLDERS = ("hydra.run.dir", "hydra.sweep.dir")
# Bash expands each answer as if it had been typed, so a file with any other character is not offered.
_PLAIN = re.compile(r"[\w.,/=+@%:~-]+")


def complete(line: CommandLine) -> None:
    """`dptrain -sc`: print a shell's script, or the answers for the command line in $COMP_LINE."""
    shells = Hydra.get_shell_to_plugin_map(line.loader)
    action, _, shell = line.overrides[0].partition("=") if len(line.overrides) == 1 else ("", "", "")
    if action not in ("install", "uninstall", "query") or shell not in shells:
        raise SettingError(f"-sc takes install=SHELL or uninstall=SHELL, for {', '.join(sorted(shells))}")
    sys.argv[0] = "dptrain"  # under `python -m dptrain`, Hydra would take over the completion of python
    if action == "query":
        typed = os.environ.get("COMP_LINE", "dptrain ")
        for answer in answers(typed[: int(os.environ.get("COMP_POINT") or len(typed))]):
            print(answer)
    elif action == "install":
        shells[shell][0].install()
    else:
        if shell != "fish":
            print("complete -r dptrain")  # Hydra removes its function, and leaves the rule that calls it
        shells[shell][0].uninstall()


def answers(typed: str) -> list[str]:
    """The ways to finish the last word of a command line."""
    _, *before, word = re.split(r"\s+", typed.lstrip() if " " in typed.lstrip() else f"{typed} ")
    found = set(_candidates(before, word))
    return sorted(each for each in found if each.startswith(word) and _PLAIN.fullmatch(each))


def _candidates(before: list[str], word: str) -> Iterator[str]:
    command = before[0] if before and before[0] in COMMANDS else None
    key, equals, value = word.lstrip("+").partition("=")
    if word.startswith("-"):
        usage = "" if command else hydra_parser().format_usage()
        yield from ("--help", *_FLAGS.get(command or "", ()), *re.findall(r"--[\w-]+", usage))
    elif before[-1:] in (["--keep"], ["--threshold"], ["--reasons"], ["--score"]):
        return
    elif before[-1:] in (["--config-dir"], ["-cd"]):
        yield from _files(word)
    elif before[-1:] in (["--cfg"], ["-c"]):
        yield from ("job", "hydra", "all")
    elif equals:
        begun = word.removesuffix(value.rpartition(",")[2])  # a sweep's earlier values stay
        yield from (begun + each for each in _values(key, word.removeprefix(begun), _line(before)))
    elif command in _ON_A_RUN:
        yield from _files(word)
        if len(before) > 1 and command not in ("report", "budget"):
            yield from (f"{name.removesuffix('.kind')}=" for name in MOVABLE)
    else:
        yield from () if before else COMMANDS
        for name in _keys(_line(before), key):
            # A group's keys are offered once its name has been typed, or there would be a hundred.
            rest = re.match(r"[^.]*[.=]", name[len(key) :])
            if name.startswith(key) and rest:
                yield word + rest[0]


def _line(before: list[str]) -> CommandLine:
    """The words so far that bear on which keys there are: the folder of the user's files, and the options."""
    folders = re.findall(r"(?:--config-dir|-cd)[ =](\S+)", " ".join(before))
    flags = [f"--config-dir={folder}" for folder in folders if os.path.isdir(folder)]
    options = [f"{key}={value.split(',')[0]}" for key, value in by_key(before).items() if key in GROUPS]
    return CommandLine.of([*flags, *options])


def _keys(line: CommandLine, begun: str) -> list[str]:
    """Each group, and each setting of the options chosen so far, with its equals sign."""
    keys = list(KEYS)
    with suppress(HydraException, OmegaConfBaseException):  # a mistake earlier in the line
        config = line.loader.load_configuration(line.config_name, line.overrides, RunMode.RUN)
        keys = [key for key in unresolved(config) if key in KEYS]
        if begun.startswith("hydra."):
            keys += _dotted("hydra", OmegaConf.to_container(config.hydra))
    names = [*GROUPS, *keys, *_FOLDERS, "hydra/launcher", "hydra/sweeper"]
    return [f"{name}=" for name in names if not name.endswith(".kind")]


def _dotted(key: str, value: Any) -> list[str]:
    if not isinstance(value, dict):
        return [key]
    return [inner for name, part in value.items() for inner in _dotted(f"{key}.{name}", part)]


def _values(key: str, begun: str, line: CommandLine) -> list[str]:
    if key in GROUPS or key.startswith("hydra/"):
        return line.loader.get_group_options(key)
    if key in _FOLDERS or (key in KEYS and KEYS[key].metadata.get("path")):
        return _files(begun)
    if key not in KEYS:
        return []
    if KEYS[key].type in (bool, bool | None):
        return ["true", "false"]
    return list(KEYS[key].metadata.get("options", ()))


def _files(begun: str) -> list[str]:
    """The entries of the folder that has been typed so far. Hidden ones need their dot typed."""
    folder, slash, name = begun.rpartition("/")
    with suppress(OSError, RuntimeError):
        return [
            f"{folder}{slash}{entry.name}{'/' * entry.is_dir()}"
            for entry in Path(folder + slash).expanduser().iterdir()
            if name or not entry.name.startswith(".")
        ]
    return []
