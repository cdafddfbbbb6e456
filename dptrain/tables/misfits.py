"""Cells of new rows that can be read, but that do not mean what the same column meant in training.

Each rule takes all the input columns, and gives the rows that must get no score. A rule can only withhold a
score: it never changes how a cell is read.

The script in a model card includes this file, so it uses nothing but NumPy and the standard library.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

NEARLY_ALL = 0.9
FEWEST_TO_JUDGE = 20  # cells, below which nothing is said of a whole column
# The two sides of a question, each in its usual spellings.
ANSWERS = (
    ({"no", "n", "false", "f", "0"}, {"yes", "y", "true", "t", "1"}),
    ({"f", "female", "woman", "women"}, {"m", "male", "man", "men"}),
    ({"neg", "negative"}, {"pos", "positive"}),
)


class NewColumn(NamedTuple):
    """One input column of the rows to score."""

    saved: Mapping[str, Any]  # its Description
    unit: str  # that training found; empty if there was none, or if too few units had it
    numbers: np.ndarray  # float64 [rows], with NaN for a cell that is missing or no number
    texts: list[str]  # the distinct units of numbers, or names of categories; empty where there is none
    codes: np.ndarray  # [rows]: the place of each row's among `texts`

    def having(self, chosen: list[bool]) -> np.ndarray:
        """bool [rows]: whose text is one of those that are `chosen`."""
        return np.array(chosen, bool)[self.codes]


class Misfit(NamedTuple):
    """Some cells of one column that get no score."""

    column: int
    rows: np.ndarray  # bool [rows]
    rule: str  # what is wrong, in words that follow a cell and its column


def find_misfits(columns: list[NewColumn]) -> list[Misfit]:
    """What all the rules find. A cell that breaks several is given with the first."""
    rules = (swapped_columns, other_units, fractions, other_scales, respelled_answers, numbers_among_words)
    taken = [np.zeros(len(column.codes), bool) for column in columns]
    misfits = []
    for rule in rules:
        for at, rows, words in rule(columns):
            rows = rows & ~taken[at]
            if rows.any():
                taken[at] |= rows
                misfits.append(Misfit(at, rows, words))
    return misfits


def other_units(columns: list[NewColumn]) -> Iterator[Misfit]:
    """A unit where the run saved none. Training may have had it, if the whole column has it and is in range."""
    for at, column in enumerate(columns):
        if column.saved["kind"] != "number" or column.unit or not any(column.texts):
            continue
        counted = np.abs(column.numbers) > 0  # zero is the same in any unit
        shares = np.bincount(column.codes[counted], minlength=len(column.texts)) / max(counted.sum(), 1)
        usual = column.texts[shares.argmax()] if shares.max() >= NEARLY_ALL else ""
        if (
            usual
            and has_range(column.saved)
            and not in_range(column.saved, np.median(column.numbers[counted]))
        ):
            usual = ""
        rows = counted & column.having([unit not in ("", usual) for unit in column.texts])
        yield Misfit(at, rows, "has another unit than training is known to have had: convert it")


def fractions(columns: list[NewColumn]) -> Iterator[Misfit]:
    """A bare 0.12 where training had percentages near 12%."""
    for at, column in enumerate(columns):
        if column.unit == "%" and has_range(column.saved):
            small = np.where((column.numbers > 0) & (column.numbers <= 1), column.numbers, np.nan)
            centre = column.saved["centre"]
            rows = np.abs(100 * small - centre) < np.abs(small - centre)
            rows &= column.having([not unit for unit in column.texts])
            yield Misfit(at, rows, "could be a fraction, and training had percentages: write it with %")


def other_scales(columns: list[NewColumn]) -> Iterator[Misfit]:
    """A column that lies outside training's range, and looks like training's when divided by one factor.

    Its spread must have changed with its mean. So a later year or a batch of the very ill is still scored.
    """
    for at, column in enumerate(columns):
        saved = column.saved
        present = ~np.isnan(column.numbers)
        if saved["kind"] != "number" or not has_range(saved) or present.sum() < FEWEST_TO_JUDGE:
            continue
        numbers = column.numbers[present]
        if np.mean(~in_range(saved, numbers)) < NEARLY_ALL or saved["centre"] <= 0:
            continue
        low, high = np.quantile(numbers, [0.02, 0.98])
        numbers = numbers.clip(low, high)  # as the run's own centre and scale were estimated
        factor = numbers.mean() / saved["centre"]
        if factor <= 0 or 0.5 < factor < 2:
            continue
        narrowest = 0.5 if "clear" in saved else 0.1  # declared bounds are often generous
        if narrowest < numbers.std() / factor / saved["scale"] < 2:
            rule = f"is on another scale: the column is about {factor:.2g} times training's, so convert it"
            yield Misfit(at, present, rule)


def swapped_columns(columns: list[NewColumn]) -> Iterator[Misfit]:
    """Two columns of one kind, each of which holds what the other held in training."""
    strange = [at for at, column in enumerate(columns) if familiar_share(column, column) <= 1 - NEARLY_ALL]
    for first, second in itertools.permutations(strange, 2):
        one = columns[first]
        other = columns[second]
        if one.saved["kind"] != other.saved["kind"]:
            continue
        if familiar_share(one, other) >= NEARLY_ALL and familiar_share(other, one) >= NEARLY_ALL:
            rule = f"belongs in {other.saved['name']!r}, as the two columns seem to be swapped"
            yield Misfit(first, filled(one), rule)


def respelled_answers(columns: list[NewColumn]) -> Iterator[Misfit]:
    """`female` where the model knows `f` and `m`, or `1` where it knows `no` and `yes`."""
    for at, column in enumerate(columns):
        for known, spellings in respellings(column.saved).items():
            rows = column.having([text in spellings for text in column.texts])
            yield Misfit(at, rows, f"is unknown to the model, which knows it as {known!r}")


def numbers_among_words(columns: list[NewColumn]) -> Iterator[Misfit]:
    """Codes such as 1 and 2 in a column whose categories are words.

    Categories that were selected with noise may lack rare numbers, so there the whole column must be numbers.
    """
    for at, column in enumerate(columns):
        known = known_names(column.saved)
        if len(known) < 2 or any(re.search(r"\d", name) for name in known):
            continue
        rows = column.having([bool(re.fullmatch(r"-?\d+([.,]\d+)?", text)) for text in column.texts])
        if "categories" in column.saved or np.array_equal(rows, filled(column)):
            yield Misfit(at, rows, f"is a number, and the model knows words such as {known[0]!r} there")


def respellings(saved: Mapping[str, Any]) -> dict[str, set[str]]:
    """Where a column's known categories answer a question: for each side, its spellings that are unknown."""
    known = set(known_names(saved))
    for sides in ANSWERS:
        # Letters alone, such as f and t beside a and b, may be codes of any other meaning.
        others = known - sides[0] - sides[1]
        if all(known & side for side in sides) and not any(
            len(name) < 3 or name.isdigit() for name in others
        ):
            return {min(known & side): side - known for side in sides}
    return {}


def known_names(saved: Mapping[str, Any]) -> list[str]:
    """The categories that have an input of their own, as far as the run saved their names."""
    if saved["kind"] != "category":
        return []
    return saved.get("categories") or saved.get("names") or []


def has_range(saved: Mapping[str, Any]) -> bool:
    """Whether the column's range was declared, or stood out clearly from the noise."""
    return "scale" in saved and saved.get("clear", True)


def in_range(saved: Mapping[str, Any], numbers: Any) -> Any:
    """Whether each number reaches the model without being clipped."""
    return np.abs(numbers - saved["centre"]) <= saved["limit"] * saved["scale"]


def filled(column: NewColumn) -> np.ndarray:
    """bool [rows]: the cells that have a value."""
    if column.saved["kind"] == "category":
        return column.having([bool(text) for text in column.texts])
    return ~np.isnan(column.numbers)


def familiar_share(column: NewColumn, trained: NewColumn) -> float:
    """The share of one column's values that training knew in another; NaN if that cannot be judged."""
    present = filled(column)
    if present.sum() < FEWEST_TO_JUDGE:
        return np.nan
    if known := set(known_names(trained.saved)):
        return column.having([text in known for text in column.texts])[present].mean()
    if has_range(trained.saved):
        return in_range(trained.saved, column.numbers[present]).mean()
    return np.nan
