"""Noticing a column that says whose row it is, where dataset.user does not name it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dptrain.data.caveats import Caveat
from dptrain.data.tabular.dates import read_dates
from dptrain.data.tabular.grid import Cells, flags
from dptrain.data.tabular.values import Values

_WHO = "patient|person|user|customer|client|subject|participant|member|respondent|student|employee|record"
_ID = re.compile(rf"({_WHO})[\W_]*(id|no|nr|number|code|key)|id|pid|uid|mrn|ssn|nhs[\W_]*n\w+|u?subjid")
_TIME = re.compile(r"(.*[\W_])?(age|year|quarter|month|week|day|hour|period|time)s?([\W_].*)?")
_FEWEST_REPEATS = 10  # A note on fewer would point at single people, so it is shown and not saved.
_MOST_CATEGORIES = 120  # up to which a column may as well hold ages, countries or scores


def note_repeating_ids(values: Values, columns: list[int]) -> None:
    """Add a caveat for each of the columns that seems to hold people's ids, some of them in several rows."""
    grid = values.grid
    for column in columns:
        cells = grid.columns[column]
        present = ~values.missing(column, quantity=True)
        repeats = np.count_nonzero(cells.counts[present] > 1)
        setting = grid.names[column] if grid.names and grid.names[column] else column
        name = str(setting).lower()
        named = _ID.fullmatch(name) or (re.fullmatch(_WHO, name) and present.sum() >= 5)  # not yes or no
        telling = repeats >= _FEWEST_REPEATS and not _TIME.fullmatch(name)
        if (named and repeats) or (telling and _like_ids(cells, present)):
            note = (
                f"values of {grid.title(column)} repeat, but the guarantee covers single rows. If they stand "
                f"for people, dataset.user={setting} protects all the rows of a person together"
            )
            grid.notes.append(Caveat(note) if repeats >= _FEWEST_REPEATS else note)


def _like_ids(cells: Cells, present: np.ndarray) -> bool:
    """Whether the values form many small groups, and look like labels rather than measurements."""
    counts, texts = cells.counts[present], cells.plain.filter(present)
    if len(counts) < 20 or counts.max() > counts.sum() / 5 or np.mean(counts > 1) < 0.05:
        return False
    rows = cells.codes[present[cells.codes]]
    in_runs = np.count_nonzero(rows[1:] == rows[:-1]) > 0.8 * (len(rows) - len(counts))
    even = counts.min() > 1 and counts.var() < counts.mean() / 4  # more so than draws would be
    regular = bool(in_runs or even)
    many = len(counts) > max(_MOST_CATEGORIES, len(rows) / 100)

    def mostly(pattern: str) -> bool:
        return bool(flags(pc.match_substring_regex(texts, pattern)).mean() > 0.9)

    if pc.all(pc.match_substring_regex(texts, r"^\d{1,18}(\.0)?$")).as_py():
        numbers = pc.replace_substring(texts, ".0", "").cast(pa.int64()).to_numpy()
        return regular or (many and _like_serial_numbers(numbers, counts))
    if mostly(r"^\PL*$") and not mostly(r"^\d+(-\d+)*$"):  # fractions, amounts and times
        return False
    if not np.isnan(np.fmax(*read_dates(cells))[present]).all() or not mostly(r"^\S+( \S+){0,2}$"):
        return False
    return not mostly(r"^[\d.,]+ ?\pL{1,3}$") and (regular or many or mostly(r"^\pL\S*\d\d"))


def _like_serial_numbers(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """A measurement repeats at round numbers and in the middle of its range. An id repeats anywhere."""
    repeats = counts[np.argsort(numbers)] - 1
    quarters = [part.sum() for part in np.array_split(repeats, 4)]
    by_last_digit = np.bincount(numbers % 10, counts - 1, minlength=10)
    anywhere = max(quarters) < 2 * min(quarters) and by_last_digit[0] < 0.25 * by_last_digit.sum()
    # Ids are counted up from the start, or else have one length and are too thinly spread to meet by chance.
    span = int(numbers.max() - numbers.min()) + 1
    counted_up = numbers.min() % 1000 <= 5 and len(numbers) > 0.6 * span
    shortest, longest = (len(str(int(each))) for each in np.quantile(numbers, [0.15, 1]))
    spread = shortest == longest and repeats.sum() > 5 * int(counts.sum()) ** 2 / span
    return bool(anywhere and (counted_up or spread))
