"""The cells that `predict` carries from its input to its output, as they were typed."""

import re
from collections.abc import Callable
from decimal import Decimal

from dptrain.formats.grid import NUMBER, Grid

_LARGE_FLOAT = re.compile(r"-?\d(\.\d+)?e\+1\d")
# Its groups leave out a time of midnight, and a fraction of a second that is zero.
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)(?: 00:00:00(?:\.0+)?|( \d\d:\d\d:\d\d)\.0+(Z|[-+]\d{4})?)")


def typed_cells(grid: Grid, column: int) -> Callable[[int], str]:
    """A function from a row's number to its cell in the column.

    A file with a schema stores values and not their spelling. There, a long id that is held as a float gets
    its digits back, and a timestamp loses the zeros that nobody typed.
    """
    cells = grid.columns[column]
    if not grid.has_schema or cells.declared not in (NUMBER, None):
        return cells.text

    def spelled(row: int) -> str:
        text = cells.text(row)
        if cells.declared == NUMBER:
            return f"{Decimal(text):f}" if _LARGE_FLOAT.fullmatch(text) else text
        timestamp = _TIMESTAMP.fullmatch(text)
        return "".join(timestamp.groups(default="")) if timestamp else text

    return spelled
