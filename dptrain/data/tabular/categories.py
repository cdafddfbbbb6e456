"""Which categories get an input of their own, from a noised histogram.

A category is known only by its bucket, a hash of its value. Every bucket gets noise, also the empty
ones, so the candidates do not depend on the data. As in scales.py, a unit's weights sum to 1 at most.
"""

import numpy as np

from dptrain.data.tabular.scales import LEAST_DEVIATION
from dptrain.privacy.statistics import Statistics

BUCKETS = 2**16
MAX_KEPT = 512
THRESHOLD = 4.0  # deviations; about two empty buckets pass, which costs two idle inputs


def bucket(digests: np.ndarray) -> np.ndarray:
    return (digests % np.uint64(BUCKETS)).astype(np.int64)


def common_buckets(
    digests: np.ndarray, weights: np.ndarray, statistics: Statistics, share: float
) -> list[int]:
    """`digests` is 0 where the value is missing."""
    exact = np.bincount(bucket(digests), weights * (digests != 0), minlength=BUCKETS)
    counts = statistics.release(exact, sensitivity=1.0, share=share)
    passed = np.flatnonzero(counts > THRESHOLD * max(statistics.deviation(1.0, share), LEAST_DEVIATION))
    return sorted(passed[np.argsort(-counts[passed])[:MAX_KEPT]].tolist())
