"""What exact and noised metrics share: their types, their names and their form in JSON."""

import math
from typing import Any

import numpy as np

Metrics = dict[str, Any]  # JSON values; None for one that is not defined on the rows

Table = list[dict[str, float | None]]  # the rows of one of the report's plots or tables

EVIDENCE = "evidence"  # the final metric that holds the data of the report's plots and tables
GROUPS = "groups"  # the final metric that holds each subgroup's, and the result that has each row's groups
RARER_CLASS = "rarer_class_size"  # what a look at two classes gives beside its metric
MEASURED_SHARE = "measured_share"  # of the test units, where the final metrics take only a random part
MEAN_PREDICTION = "mean_prediction"
TRUE_MEAN = "true_mean"
MOST_OUTPUTS_SHOWN = 5  # classes, labels or targets that get plots and tables of their own
MOST_CLASSES_IN_MATRIX = 100  # with more, there is no confusion matrix
CALIBRATION_BINS = 10  # of equal width, for the calibration error
FEWEST_ROWS_IN_A_GROUP = 20  # of a plot of predicted against observed values
MOST_GROUPS = 10  # in such a plot of a quantity


def finite(value: Any) -> Any:
    """The value, or None in place of NaN or infinity, which JSON does not have."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def records(**columns: Any) -> Table:
    """Arrays of one length as the rows of a table in JSON, to six digits. A column of None is left out."""
    given = {name: values for name, values in columns.items() if values is not None}
    return [
        {name: finite(float(f"{value:.6g}")) for name, value in zip(given, row, strict=True)}
        for row in zip(*given.values(), strict=True)
    ]


def mean_defined(values: np.ndarray) -> float | None:
    """The mean of the values that are not NaN, or None if there are none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


def commonest(rates: np.ndarray) -> list[int]:
    """The numbers of the classes that get plots and tables of their own, in rising order."""
    return sorted(np.argsort(-rates, kind="stable")[:MOST_OUTPUTS_SHOWN].tolist())
