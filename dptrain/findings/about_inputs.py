"""Findings about how a table's columns enter the model."""

from dataclasses import dataclass

from dptrain.config.typed_settings import Setting
from dptrain.findings import Remark


@dataclass(frozen=True)
class ReadAsText(Remark):
    """Columns that a noised vote found to hold free text."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class ReadAsCodesToo(Remark):
    """Columns of whole numbers that act as categories too, by their names or by a noised test."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class MissedCodes(Remark):
    """Columns of whole numbers that act as categories, which the noise hid from the run's own test."""

    names: tuple[str, ...]  # as a setting gives them

    def remedy(self) -> Setting:
        """That they are categories."""
        return Setting("dataset.categorical", list(self.names))


@dataclass(frozen=True)
class UnknownTextEffects(Remark):
    """The run saved no word of these columns of free text, so their effects are unknown."""

    names: tuple[str, ...]
