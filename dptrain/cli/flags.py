"""The training command's line, taken apart by Hydra's own parser, so that both read each flag alike.

This is the one module that uses `hydra._internal`, which is why pyproject.toml pins Hydra's minor version.
Hydra has no public parser of its flags, and no public way to compose with --config-dir or --config-path.
"""

from argparse import Namespace
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_automatic_config_search_path, get_args_parser
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals
from hydra.version import setbase

from dptrain.config.known_keys import GROUPS
from dptrain.config.overrides import by_key, for_hydra
from dptrain.errors import SettingError

CONFIG_PATH = "pkg://dptrain.conf"
CONFIG_NAME = "config"
HYDRA_VERSION = "1.3"


@dataclass(frozen=True)
class CommandLine:
    """Hydra's flags, and the overrides as they were typed."""

    flags: Namespace
    overrides: list[str]

    @classmethod
    def of(cls, arguments: list[str]) -> "CommandLine":
        """The arguments, in which flags may stand between the overrides."""
        parser = get_args_parser()
        parser.prog = "dptrain"
        flags = parser.parse_intermixed_args(arguments)
        overrides = vars(flags).pop("overrides")
        return cls(flags, overrides)

    @property
    def trains(self) -> bool:
        """False if the line only asks for help, for the settings or for information."""
        return not (self.flags.help or self.flags.hydra_help or self.flags.cfg or self.flags.info)

    @property
    def config_name(self) -> str:
        """The name of the file that composition starts from."""
        return self.flags.config_name or CONFIG_NAME

    @cached_property
    def loader(self) -> ConfigLoader:
        """A loader that finds the same config files as Hydra will."""
        setbase(HYDRA_VERSION)
        setup_globals()
        path = create_automatic_config_search_path(__file__, None, self.flags.config_path or CONFIG_PATH)
        if self.flags.config_dir:
            users_folder = f"file://{Path(self.flags.config_dir).absolute()}"
            path.prepend("command-line", users_folder, SearchPathQuery(provider="schema"))
        return ConfigLoaderImpl(path)

    def check(self) -> None:
        """Refuse the flags that Hydra would answer with a traceback, or would ignore."""
        flags = self.flags
        actions = {"--run": flags.run, "-m": flags.multirun, "--cfg": flags.cfg, "--info": flags.info}
        chosen = [name for name, given in actions.items() if given]
        if len(chosen) > 1 and not (flags.help or flags.hydra_help):
            raise SettingError(f"{' and '.join(chosen)} do not go together: give one of them")
        if flags.resolve and not (flags.cfg or flags.help):
            raise SettingError("--resolve goes with --cfg job")
        if flags.experimental_rerun:  # it would train again in the folder of the first run
            raise SettingError("--experimental-rerun is not supported: dptrain resume RUN continues a run")
        for file in self._in_config_dir("*/*.yaml"):
            if file.stem in GROUPS.get(file.parent.name, []):
                raise SettingError(
                    f"{file} has the name of a built-in option and would be ignored: rename it"
                )

    def is_sweep(self) -> bool:
        """Whether -m or hydra.mode asks for a sweep."""
        return self.flags.multirun or "MULTIRUN" in by_key(self.overrides).get("hydra.mode", "")

    def for_hydra(self) -> list[str]:
        """The overrides in Hydra's grammar. A choice from a group of the user's own passes as it is."""
        users_groups = {entry.name for entry in self._in_config_dir("*") if entry.is_dir()} - GROUPS.keys()
        rewritten = []
        for word in self.overrides:
            if users_groups & by_key([word]).keys():
                rewritten.append(word)
            else:
                rewritten += for_hydra([word], self.is_sweep())
        return rewritten

    def flag_words(self) -> list[str]:
        """The flags that were given, each as one word."""
        given = {name.replace("_", "-"): value for name, value in vars(self.flags).items() if value}
        return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]

    def _in_config_dir(self, pattern: str) -> list[Path]:
        if not self.flags.config_dir:
            return []
        return sorted(Path(self.flags.config_dir).glob(pattern))
