"""Cells of new rows that can be read, but that do not mean what the same column meant in training.

Each rule takes all the input columns, and gives the rows that must get no score. A rule can only withhold a
score: it never changes how a cell is read.

An export's score.py includes these rules, so they run on NumPy and the standard library alone.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dptrain.tables.descriptions import Description
from dptrain.tables.features import known_spellings

NEARLY_ALL = 0.9
FEWEST_TO_JUDGE = 20  # cells, below which nothing is said of a whole column
YOUNGEST_ADULT = 18
WILD_FACTOR = 50  # no illness moves a steady measurement so far
# The two sides of a question, each in its usual spellings.
ANSWERS = (
    ({"no", "n", "false", "f", "0"}, {"yes", "y", "true", "t", "1"}),
    ({"f", "female", "woman", "women"}, {"m", "male", "man", "men"}),
    ({"neg", "negative"}, {"pos", "positive"}),
)


class NewColumn(NamedTuple):
    """One input column of the rows to score."""

    saved: Description
    unit: str  # that training found; empty if there was none, or if too few units had it
    numbers: np.ndarray  # float64 [rows], with NaN for a cell that is missing or no number
    texts: list[str]  # the distinct units of numbers, or names of categories; "" for a cell without one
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
    of_numbers = (other_units, fractions, other_scales, wild_numbers)
    rules = (swapped_columns, *of_numbers, respelled_answers, numbers_among_words)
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
    """A unit where the run saved none, unless the column's name has it or training seems to have had it."""
    for at, column in enumerate(columns):
        if column.saved["kind"] != "number" or column.unit or not any(column.texts):
            continue
        counted = np.abs(column.numbers) > 0  # zero is the same in any unit
        fitting = units_by_name(column) or [likely_unit(column, counted)]
        rows = counted & column.having([unit not in ("", *fitting) for unit in column.texts])
        yield Misfit(at, rows, "has a unit that the run did not save: give it as in training, without one")


def units_by_name(column: NewColumn) -> list[str]:
    """Those of the column's units that its name states, as `weight_kg` does. An adult's age is in years."""
    name = as_words(column.saved["name"])
    if name == " age " and column.saved.get("centre", 0) > YOUNGEST_ADULT:
        return ["years"]
    return [unit for unit in column.texts if as_words(unit).strip() and as_words(unit) in name]


def as_words(text: str) -> str:
    """The text's words in lower case, with one space before, between and after them."""
    words = re.findall(r"[^\W\d_]+", text.lower())
    return f" {' '.join(words)} "


def likely_unit(column: NewColumn, counted: np.ndarray) -> str:
    """The unit of nearly all the `counted` cells, if their values are like training's; or else "".

    A run saves a unit only if many people have it, so a small table may have had one that is not saved.
    """
    shares = np.bincount(column.codes[counted], minlength=len(column.texts)) / max(counted.sum(), 1)
    if shares.max() < NEARLY_ALL:
        return ""
    saved = column.saved
    if has_range(saved):
        is_estimated = "clear" in saved
        leeway = max(1, 2 / np.sqrt(counted.sum())) if is_estimated else saved["limit"]
        if abs(np.median(column.numbers[counted]) - saved["centre"]) > leeway * saved["scale"]:
            return ""
    return column.texts[shares.argmax()]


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


def wild_numbers(columns: list[NewColumn]) -> Iterator[Misfit]:
    """A weight of 70000 or a height of 1.7, in a column whose values keep close to their centre.

    Any other column may have a long tail, or values near 0.
    """
    for at, column in enumerate(columns):
        saved = column.saved
        if saved["kind"] != "number" or not has_range(saved) or saved["scale"] >= saved["centre"] / 2:
            continue
        rows = column.numbers > saved["centre"] * WILD_FACTOR
        if saved["scale"] < saved["centre"] / 10:  # in a wider column, a few true values are near 0
            for factor in (100, 1000):
                rows |= in_range(saved, factor * column.numbers)
        yield Misfit(at, rows, f"is nowhere near training's usual {saved['centre']:.3g}: check its unit")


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
    """`woman` where the model knows `f` and `m`, and its synonyms do not take one for the other."""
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
        rows &= ~is_known(column, column.saved)
        if "categories" in column.saved or np.array_equal(rows, filled(column)):
            yield Misfit(at, rows, f"is a number, and the model knows words such as {known[0]!r} there")


def respellings(saved: Description) -> dict[str, set[str]]:
    """Where a column's known categories answer a question: for each side, its spellings that are unknown."""
    known = set(known_names(saved))
    understood = set(known_spellings(saved))
    for sides in ANSWERS:
        # Letters alone, such as f and t beside a and b, may be codes of any other meaning.
        others = known - sides[0] - sides[1]
        if all(known & side for side in sides) and not any(
            len(name) < 3 or name.isdigit() for name in others
        ):
            return {min(known & side): side - understood for side in sides}
    return {}


def known_names(saved: Description) -> list[str]:
    """The categories that have an input of their own, as far as the run saved their names."""
    if saved["kind"] != "category":
        return []
    return saved.get("categories") or saved.get("names") or []


def is_known(column: NewColumn, saved: Description) -> np.ndarray:
    """bool [rows]: the cells that spell one of the `saved` column's known categories."""
    spellings = set(known_spellings(saved))
    return column.having([text in spellings for text in column.texts])


def has_range(saved: Description) -> bool:
    """Whether the column's range was declared, or stood out clearly from the noise."""
    return "scale" in saved and saved.get("clear", True)


def in_range(saved: Description, numbers: Any) -> Any:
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
    count = np.count_nonzero(present)
    if count < FEWEST_TO_JUDGE:
        return np.nan
    if known_names(trained.saved):
        return np.count_nonzero(is_known(column, trained.saved) & present) / count
    if has_range(trained.saved):
        return np.count_nonzero(in_range(trained.saved, column.numbers) & present) / count
    return np.nan
