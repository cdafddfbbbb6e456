"""How the selected classes are spelled. They are selected in lower case, so that Yes and YES count as one."""

from collections.abc import Callable, Sequence

import numpy as np

from dptrain.privacy.tally import Tally
from dptrain.user_text import fold

STYLES: tuple[Callable[[str], str], ...] = (str.lower, str.capitalize, str.title, str.upper)


def styles_of(spellings: Sequence[str]) -> np.ndarray:
    """bool [spellings, styles]: whether each spelling is in each of STYLES."""
    found = [[style(text) == text for style in STYLES] for text in spellings]
    return np.array(found, bool).reshape(len(spellings), len(STYLES))


def spelled(
    classes: list[str], spellings: Sequence[str], codes: np.ndarray, style: int, tally: Tally, most: int
) -> list[str]:
    """Each class in its commonest spelling that passes a selection, or else in the usual `style`.

    Row i has the spelling spellings[codes[i]], or none if that code is negative.
    """
    counts = tally.select_one_each(spellings, codes, most)
    commonest: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: -counts[text]):
        commonest.setdefault(fold(text), text)
    return [commonest.get(name) or _in_style(name, style) for name in classes]


def _in_style(name: str, style: int) -> str:
    styled = STYLES[style](name)
    return styled if fold(styled) == name else name
