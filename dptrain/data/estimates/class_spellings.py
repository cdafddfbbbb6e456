"""How the selected classes are spelled. They are selected in lower case, so that Yes and YES count as one.

Privacy: a rare spelling could be one person's. So a spelling is saved only if it passes a private selection
of its own. Any other class is written in one of four fixed styles, which is chosen by noised counts.
"""

from collections.abc import Callable, Sequence

import numpy as np

from dptrain.privacy.tally import Tally
from dptrain.user_text import fold

STYLES: tuple[Callable[[str], str], ...] = (str.lower, str.capitalize, str.title, str.upper)


def row_styles(spellings: Sequence[str], codes: np.ndarray) -> np.ndarray:
    """bool [rows, styles]: whether each row's spelling is in each of STYLES. A code of -1 is in none."""
    by_code = [[style(text) == text for style in STYLES] for text in spellings]
    by_code.append([False] * len(STYLES))
    return np.array(by_code, bool)[codes]


def usual_style(noised_votes: np.ndarray, deviation: float) -> int:
    """The position in STYLES of the one with the most votes, if it clearly beats lower case; otherwise 0."""
    if noised_votes.max() > noised_votes[0] + 2 * deviation:
        return int(noised_votes.argmax())
    return 0


def spelled(
    classes: list[str], spellings: Sequence[str], codes: np.ndarray, style: int, tally: Tally, most: int
) -> list[str]:
    """Each class in its commonest spelling that passes a selection, or else in the usual `style`.

    Row i votes for spellings[codes[i]], or for none if that code is negative. A unit has up to `most` votes.
    """
    counts = tally.select_one_each(spellings, codes, most)
    commonest: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: -counts[text]):
        commonest.setdefault(fold(text), text)
    return [commonest.get(name) or _in_style(name, style) for name in classes]


def _in_style(name: str, style: int) -> str:
    """The name in that style, unless it would then no longer match its own rows."""
    styled = STYLES[style](name)
    return styled if fold(styled) == name else name
