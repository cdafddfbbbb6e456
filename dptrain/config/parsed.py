"""A run's settings, parsed once. All that follows is handed this, and parses nothing."""

from dataclasses import dataclass

from dptrain.config.loading import Settings, parse
from dptrain.config.schema import Config


@dataclass(frozen=True)
class ParsedSettings:
    """The same settings in two forms."""

    plain: Settings  # nested dicts, as config.yaml saves them
    config: Config  # typed, with every range checked

    @staticmethod
    def of(plain: Settings) -> "ParsedSettings":
        """Check the settings. Raises SettingError for the first one that is wrong."""
        return ParsedSettings(plain, parse(plain))
