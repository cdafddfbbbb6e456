"""The training command's line, taken apart by Hydra's own parser, so that both read each flag alike."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_automatic_config_search_path, get_args_parser
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.utils import setup_globals
from hydra.version import setbase

from dptrain.config.loading import GROUPS
from dptrain.config.overrides import by_key, for_hydra
from dptrain.errors import SettingError

CONFIG_PATH, CONFIG_NAME, HYDRA_VERSION = "pkg://dptrain.conf", "config", "1.3"


def hydra_parser() -> ArgumentParser:
    """Hydra's parser, under our name."""
    parser = get_args_parser()
    parser.prog = "dptrain"
    return parser


@dataclass(frozen=True)
class CommandLine:
    """Hydra's flags, and the overrides as they were typed."""

    flags: Namespace
    overrides: list[str]

    @classmethod
    def of(cls, arguments: list[str]) -> "CommandLine":
        """The arguments, in which flags may stand between the overrides."""
        flags = hydra_parser().parse_intermixed_args(arguments)
        return cls(flags, vars(flags).pop("overrides"))

    @property
    def trains(self) -> bool:
        """False if it only shows something."""
        return not (self.flags.help or self.flags.hydra_help or self.flags.cfg or self.flags.info)

    @property
    def config_name(self) -> str:
        """The name of the file that composition starts from."""
        return self.flags.config_name or CONFIG_NAME

    @cached_property
    def loader(self) -> ConfigLoader:
        """Finds the same files as Hydra will."""
        setbase(HYDRA_VERSION)
        setup_globals()
        path = create_automatic_config_search_path(__file__, None, self.flags.config_path or CONFIG_PATH)
        if self.flags.config_dir:
            own = f"file://{Path(self.flags.config_dir).absolute()}"
            path.prepend("command-line", own, SearchPathQuery(provider="schema"))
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
        for own in sorted(Path(flags.config_dir).glob("*/*.yaml")) if flags.config_dir else []:
            if own.stem in GROUPS.get(own.parent.name, []):
                raise SettingError(f"{own} has the name of a built-in option and would be ignored: rename it")

    def is_sweep(self) -> bool:
        """Whether -m or hydra.mode asks for a sweep."""
        return self.flags.multirun or "MULTIRUN" in by_key(self.overrides).get("hydra.mode", "")

    def for_hydra(self, sweep: bool) -> list[str]:
        """The overrides in Hydra's grammar. A choice from a group of the user's own passes as it is."""
        folder = self.flags.config_dir
        own = (
            {entry.name for entry in Path(folder).glob("*") if entry.is_dir()} - {*GROUPS}
            if folder
            else set()
        )
        return [
            word if own & by_key([word]).keys() else for_hydra([word], sweep)[0] for word in self.overrides
        ]

    def flag_words(self) -> list[str]:
        """The flags that were given, each as one word."""
        given = {name.replace("_", "-"): value for name, value in vars(self.flags).items() if value}
        return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
