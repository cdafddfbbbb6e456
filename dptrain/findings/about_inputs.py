"""Findings about how a table's columns enter the model."""

from dataclasses import dataclass

from dptrain.findings import Remark


@dataclass(frozen=True)
class ReadAsText(Remark):
    """Columns that a noised vote found to hold free text."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class ReadAsCodesToo(Remark):
    """Columns of whole numbers that a noised test found to act as categories too."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class UnknownTextEffects(Remark):
    """The run saved no word of these columns of free text, so their effects are unknown."""

    names: tuple[str, ...]
