"""The DataFrame that `predict` returns."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas


def as_data_frame(blocks: list[list[np.ndarray]], names: list[Any], index: Any) -> "pandas.DataFrame":
    """The rows of all the `blocks`, each of which has an array of floats or of objects for every name."""
    import pandas

    if not blocks:
        return pandas.DataFrame([], index, names)
    columns = {}
    for at, parts in enumerate(zip(*blocks, strict=True)):
        column = np.concatenate(parts)
        if column.dtype == object and not isinstance(column[0], str):  # such as whole numbers
            column = pandas.Series(column).infer_objects().array
        columns[at] = column
    result = pandas.DataFrame(columns, index, copy=False)
    result.columns = names
    return result
