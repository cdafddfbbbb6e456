"""What several sub-commands share in reading their arguments."""

from pathlib import Path

from dptrain.cli.console import ConsoleObserver
from dptrain.config.idle_settings import idle_notes
from dptrain.config.loading import Settings
from dptrain.config.overrides import by_key

MOVABLE_HELP = "settings that may change, such as device=cpu or dataset.path=NEW"
WITHOUT_DATA_HELP = "as for training; with dataset.size, no data is read"


def user_path(text: str) -> Path:
    """A path as it was typed, with ~ for the home folder."""
    return Path(text).expanduser()


def note_idle_settings(settings: Settings, overrides: list[str], console: ConsoleObserver) -> None:
    """Tell the user which of the chosen settings do nothing."""
    for finding in idle_notes(settings, by_key(overrides)):
        console.note(finding)
