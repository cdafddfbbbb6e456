"""Each column's effect on a score, as effects.json holds it and the reports draw it.

The records are plain dicts, since `Trained.effects` gives them to users as JSON values.
"""

from typing import NotRequired, TypedDict

from dptrain.findings import Remark
from dptrain.findings.about_inputs import UnknownTextEffects
from dptrain.findings.about_scoring import (
    EffectsFromRows,
    EffectsOfUnprotectedRun,
    RoughEffects,
    ScoresLeftOut,
    UnknownUsualValues,
    UnnamedCategories,
)
from dptrain.formats.grid import TEXT

RowScores = list[float]  # one number for each title in `Effects["scores"]`


class Curve(TypedDict):
    """The scores of the reference row as a number or a date takes each of its usual values."""

    values: list[float]
    scores: list[RowScores]


class Drawing(TypedDict, total=False):
    """What is drawn of a column: `missing`, and either a curve or levels."""

    missing: RowScores  # where the value is missing
    curve: Curve
    levels: list[list]  # [name, scores] pairs
    left_out: int  # how many more levels lie between those
    others: list[RowScores]  # the lowest and the highest scores of the categories that are not levels


class ColumnEffect(Drawing):
    """One column's effect. Only the first few columns have the fields of a Drawing."""

    name: str
    kind: str
    unit: str
    held_at: str  # its value in the reference row, in words
    spread: float | None  # the largest change of a score between two usual values; None if those are unknown
    noise: float  # how much of the spread unused inputs would show by their noise alone, which is not ranked
    rough: bool  # whether the run saved so little of the column that the spread may be far too large
    lowest: str  # this and `highest` are the values, in words, between which the score changes that much
    highest: str
    unnamed: NotRequired[bool]  # for categories: whether the run saved no name for any


class Effects(TypedDict):
    """The effects of all the columns of a table."""

    scores: list[str]  # the titles of the scores that are shown
    scores_left_out: int
    reference: RowScores  # of the reference row
    from_rows: bool  # whether rows were given, in which case epsilon does not cover the record
    columns: list[ColumnEffect]  # from the largest effect down


def drawn_columns(effects: Effects) -> list[ColumnEffect]:
    """The columns that have a Drawing."""
    return [column for column in effects["columns"] if "missing" in column]


def why_not_covered(effects: Effects, private: bool) -> Remark | None:
    """Why epsilon does not cover these effects of a run, or None if it does."""
    if not private:
        return EffectsOfUnprotectedRun()
    if effects["from_rows"]:
        return EffectsFromRows()
    return None


def gaps(effects: Effects) -> list[Remark]:
    """What the effects cannot show, since the run saved too little or has too many scores."""
    columns = effects["columns"]
    findings: list[Remark] = []
    if rough := tuple(column["name"] for column in columns if column["rough"]):
        findings.append(RoughEffects(rough))
    if unnamed := tuple(column["name"] for column in columns if column.get("unnamed")):
        findings.append(UnnamedCategories(unnamed))
    unknown = [column for column in columns if column["spread"] is None]
    if unscaled := tuple(column["name"] for column in unknown if column["kind"] != TEXT):
        findings.append(UnknownUsualValues(unscaled))
    if texts := tuple(column["name"] for column in unknown if column["kind"] == TEXT):
        findings.append(UnknownTextEffects(texts))
    if effects["scores_left_out"]:
        findings.append(ScoresLeftOut(effects["scores_left_out"]))
    return findings
