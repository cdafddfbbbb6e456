"""Reading the number that one cell of a table's label column stands for."""

import math

# The spellings of a yes and of a no, once they are folded.
YES_OR_NO = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}


def probability(text: str) -> float:
    """The number in a cell, or NaN if it holds none."""
    try:
        return float(text.replace(",", "."))  # a probability has no thousands to separate
    except ValueError:
        return math.nan
