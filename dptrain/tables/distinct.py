"""The distinct values of a column, so that work is done once for each and not for every row."""

import numpy as np
import pyarrow as pa


def distinct_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers in the order of their first rows, and each row's place among them.

    NaN counts as one value. Unlike np.unique this does not sort, and so is several times as quick.
    """
    encoded = pa.array(values).dictionary_encode()
    return encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
