"""A run's batch size and number of steps, from the settings and the public or noised number of units."""

import math
from fractions import Fraction

from dptrain.config import Config
from dptrain.config.schema import MAX_STEPS
from dptrain.errors import SettingError

_DEFAULT_EPOCHS = 30
# Without train.batch_size, an epoch has this many batches, unless they would be larger than the limit.
_DEFAULT_BATCHES_IN_AN_EPOCH = 8
_LARGEST_DEFAULT_BATCH = 1024
# model=tabular has converged after the steps of a small table. More of them only add noise.
_TABLE_STEPS = _DEFAULT_EPOCHS * _DEFAULT_BATCHES_IN_AN_EPOCH
_TABLE_BATCH = 2048
_FEWEST_TABLE_EPOCHS = 2


def batch_size_and_steps(config: Config, size: int) -> tuple[int, int]:
    """The expected number of units in a step, and the number of steps, for `size` units."""
    if _is_left_to_the_table(config):
        batch_size, epochs = _for_table(size)
    else:
        batch_size = _batch_size(config, size)
        # A fraction is exact, where 0.1 * 30 in floating point would be rounded up to 4.
        epochs = Fraction(str(config.train.epochs or _DEFAULT_EPOCHS))
    steps = config.train.steps or math.ceil(epochs * size / batch_size)
    if steps > MAX_STEPS:
        raise SettingError(f"train.epochs={float(epochs):g} is {steps:,} steps; the limit is {MAX_STEPS:,}")
    return batch_size, steps


def _is_left_to_the_table(config: Config) -> bool:
    """Whether it is model=tabular with nothing set. Correlated noise needs small batches for its groups."""
    train = config.train
    is_unset = train.epochs is None and train.steps is None and train.batch_size is None
    return is_unset and config.model.kind == "tabular" and config.noise.kind != "correlated"


def _for_table(size: int) -> tuple[int, Fraction]:
    """The batch size and the epochs, which fall as the table grows, so that the steps stay the same.

    Once they are at their fewest, the batch and the steps both grow with the root of the size.
    """
    usual_visits = _TABLE_STEPS * _TABLE_BATCH
    if _FEWEST_TABLE_EPOCHS * size > usual_visits:
        growth = math.sqrt(_FEWEST_TABLE_EPOCHS * size / usual_visits)
        return math.ceil(_TABLE_BATCH * growth), Fraction(_FEWEST_TABLE_EPOCHS)
    batch_size = min(math.ceil(size / _DEFAULT_BATCHES_IN_AN_EPOCH), _TABLE_BATCH)
    return batch_size, min(Fraction(usual_visits, size), Fraction(_DEFAULT_EPOCHS))


def _batch_size(config: Config, size: int) -> int:
    batch_size = config.train.batch_size
    if batch_size is None:
        return min(math.ceil(size / _DEFAULT_BATCHES_IN_AN_EPOCH), _LARGEST_DEFAULT_BATCH)
    if config.covers_folder:  # A noised size may fall below a batch that the true size would hold.
        return min(batch_size, size)
    if batch_size > size:
        raise SettingError(
            f"train.batch_size={batch_size} is larger than the dataset, which has {size} units"
        )
    return batch_size
