"""Findings about the use of a finished model."""

from dataclasses import dataclass
from enum import Enum, auto

from dptrain.findings import Fault, Finding, Objection, Remark
from dptrain.findings.about_cells import FlaggedCells

# Rows that get no score


@dataclass(frozen=True)
class CellsRefused(Remark):
    """The rows that `remark` is about get no score. It has `cells`, their FlaggedCells."""

    remark: Remark


@dataclass(frozen=True)
class RefusedCell(Remark):
    """Why one row gets no score: its cell is among those that `remark` is about."""

    text: str
    title: str
    remark: Remark


@dataclass(frozen=True)
class ContradictedCells(Remark):
    """Cells that depend on dataset.decimal or dataset.day_first, in a column where another contradicts it."""

    cells: FlaggedCells
    kind: str
    contradiction: str


@dataclass(frozen=True)
class MisfitCells(Remark):
    """Cells that can be read, but do not mean what their column meant in training."""

    cells: FlaggedCells
    rule: str  # of a Misfit


@dataclass(frozen=True)
class OutputNotFinite(Remark):
    """Why one row gets no score: the model gave it no number."""


@dataclass(frozen=True)
class NoRowScored(Objection):
    """Every row is without a score, and `first` is one of the causes."""

    fault = Fault.LOSS
    first: Finding


@dataclass(frozen=True)
class RowsNotScored(Remark):
    """The output has rows without a score, and a column that says why."""

    rows: int
    total: int
    column: str


@dataclass(frozen=True)
class RowsLeftOut(Remark):
    """The metrics or the effects are of the other rows."""

    rows: int
    total: int


@dataclass(frozen=True)
class FarValues(Remark):
    """Numbers that are scored, though they are so far from training's that they may be slips."""

    cells: FlaggedCells


@dataclass(frozen=True)
class UnknownCategories(Remark):
    """Cells that are scored as a rare category, in a column that had only a few common ones."""

    cells: FlaggedCells
    known: tuple[str, ...]


# Predicting


@dataclass(frozen=True)
class ThresholdRule(Remark):
    """How the cuts of --threshold turn a row's probabilities into its prediction."""

    names: tuple[str, ...]  # all the classes or labels
    exclusive: bool  # whether a row has exactly one of them
    cuts: tuple[tuple[str, float], ...]  # each name that has a cut, with that cut


@dataclass(frozen=True)
class FewerColumnsThanReasons(Remark):
    """More reasons were asked for than the run has input columns."""

    columns: int


@dataclass(frozen=True)
class ReasonsNotCovered(Remark):
    """The output has reasons, which quote the cells of the people who are scored."""


@dataclass(frozen=True)
class KeptCellsNotCovered(Remark):
    """The output has cells that were copied from the input."""


@dataclass(frozen=True)
class KeptColumnRenamed(Remark):
    """A kept column has the name of another column of the output."""

    name: str
    written_as: str


@dataclass(frozen=True)
class RowsWithoutPrediction(Remark):
    """The model's output was not finite for some rows."""

    rows: int


# Explaining


@dataclass(frozen=True)
class EffectsOfUnprotectedRun(Remark):
    """The effects come from a run that is not private."""


@dataclass(frozen=True)
class EffectsFromRows(Remark):
    """The effects show names and values from rows that the user gave."""


@dataclass(frozen=True)
class RoughEffects(Remark):
    """The run saved so little about these columns that their effects may be far too large."""

    columns: tuple[str, ...]


@dataclass(frozen=True)
class UnnamedCategories(Remark):
    """The run saved no name for any category of these columns."""

    columns: tuple[str, ...]


@dataclass(frozen=True)
class UnknownUsualValues(Remark):
    """The run saved no scale for these columns, so their effects are unknown."""

    columns: tuple[str, ...]


@dataclass(frozen=True)
class ScoresLeftOut(Remark):
    """The run has more scores than an explanation shows."""

    scores: int


# Generating


@dataclass(frozen=True)
class EmptyPrompt(Remark):
    """Texts are sampled without a prompt from a run that learned only completions."""


@dataclass(frozen=True)
class UnfinishedTexts(Remark):
    """Some texts were cut before the model ended them."""

    texts: int
    max_new_tokens: int


@dataclass(frozen=True)
class TextsOfUnprotectedRun(Remark):
    """The texts come from a run that is not private."""


@dataclass(frozen=True)
class PromptsFromOwnData(Remark):
    """The file of prompts is the run's training file or its test file."""


@dataclass(frozen=True)
class EarlierTraining(Remark):
    """The run started from the weights of other runs, which its epsilon leaves out."""

    private: bool  # whether all of those were private


# Exporting


@dataclass(frozen=True)
class WeightsNotFinite(Remark):
    """Some of the exported weights are NaN or infinite."""


@dataclass(frozen=True)
class AdapterNamesFolder(Remark):
    """An exported adapter holds the path of its base model."""

    folder: str


class OnnxObstacle(Enum):
    """Why an export has no ONNX file."""

    ADAPTS_FIRST = auto()
    TEXT_INPUTS = auto()
    NO_FIXED_SHAPE = auto()
    NOT_BUILT = auto()
    NOT_CONVERTED = auto()
    OTHER_SCORES = auto()
    NOT_RUN = auto()


@dataclass(frozen=True)
class NoOnnxFile(Remark):
    """An export has no ONNX file. The card gives the obstacle, but not the error, which may name paths."""

    obstacle: OnnxObstacle
    error: str = ""  # the message of the exception behind it, if there was one
