"""model=tabular: its form at each size, and the map of its inputs."""

import numpy as np
import pytest
import torch

from dptrain.config.schema import ModelConfig
from dptrain.data.encoding import Encoding, TableInputs
from dptrain.data.records.one_hot_column import OneHotColumn
from dptrain.data.rows import Stored
from dptrain.models.tabular import build
from dptrain.tables import features

pytestmark = pytest.mark.quick

BINNED = {"name": "age", "kind": "number", "centre": 2.0, "scale": 1.0, "limit": 3, "edges": [1.0, 2.0, 3.0]}
UNSCALED = {"name": "cost", "kind": "number", "edges": []}


def model(columns, size=3000, interactions=None, training=True):
    encoding = Encoding(
        [features.input_width(columns)], ["a", "b"], table=TableInputs(columns, [None] * len(columns), size)
    )
    return build(ModelConfig(kind="tabular", interactions=interactions), encoding, training)


def module(*arguments):
    return model(*arguments).module


def inputs(columns, *values):
    rows = np.arange(len(values[0]))
    return features.encode(columns, list(map(np.array, values)), rows).take(torch.from_numpy(rows))


@pytest.mark.parametrize(
    ("size", "interactions", "width"),
    [(2000, None, 0), (None, None, 0), (3000, None, 32), (9000, 0, 0), (90, 5, 5)],
)
def test_the_network_follows_from_the_size_unless_it_is_set(size, interactions, width):
    weights = module([BINNED], size, interactions).state_dict()
    if width:
        assert set(weights) == {
            "linear.weight",
            "linear.bias",
            "hidden.weight",
            "hidden.bias",
            "output.weight",
        }
        assert len(weights["hidden.bias"]) == width
    else:
        assert set(weights) == {"1.weight", "1.bias"}


def test_bins_become_centred_steps_and_a_missing_value_has_none():
    found = module([BINNED]).conditioned(inputs([BINNED], [0.5, 1.5, 2.5, 3.5, np.nan]))
    steps = torch.tensor([[3, 2, 1, 0], [-1, 2, 1, 0], [-1, -2, 1, 0], [-1, -2, -3, 0], [0, 0, 0, 0]]) / 4
    torch.testing.assert_close(found[:, 2:], 0.75 * steps)
    assert found[:, :2].tolist() == [[-1.5, 0], [-0.5, 0], [0.5, 0], [1.5, 0], [0, 1]]


def test_a_value_changes_only_its_own_column_in_its_own_row():
    columns = [BINNED, UNSCALED, BINNED | {"edges": [1.0, 3.0]}]
    conditioned = module(columns).conditioned
    before = conditioned(inputs(columns, [0.5, 1.5], [7.0, np.nan], [2.0, 4.0]))
    for value in (3.5, np.nan):
        after = conditioned(inputs(columns, [value, 1.5], [7.0, np.nan], [2.0, 4.0]))
        rows, places = ((after - before).abs() > 1e-6).nonzero().T.tolist()
        assert set(rows) == {0}
        assert set(places) <= {0, 3, 4, 5, 6, 7}  # the first column's scaled value, flag and bins


def test_the_norm_of_a_row_does_not_grow_with_many_columns():
    few, many = (module([BINNED] * n).conditioned(inputs([BINNED] * n, *[[0.5]] * n)).norm() for n in (4, 64))
    torch.testing.assert_close(many, few)


@pytest.mark.parametrize("with_bins", [True, False])
def test_training_takes_the_very_inputs_that_the_saved_model_makes(with_bins):
    ward = {"name": "ward", "kind": "category", "categories": ["a", "b"]}
    columns = [UNSCALED, ward, UNSCALED | {"codes": 7}, ward]
    if with_bins:
        columns = [BINNED, *columns, BINNED | {"edges": [2.0]}, BINNED | {"codes": 5}]
    random = np.random.default_rng(0)
    numbers = [0.5, 1.5, 2.5, 3.5, np.nan]
    values = [
        random.integers(3, size=200).astype(np.uint64) if column is ward else random.choice(numbers, 200)
        for column in columns
    ]
    compact = features.encode(columns, values, np.arange(200))
    column = OneHotColumn(Stored(compact.scaled), Stored(compact.slots), compact.width)
    built = model(columns)
    rows = torch.arange(199, 0, -2)
    looked_up = built.features_of_column(column).take(rows)
    torch.testing.assert_close(looked_up, built.features(column.take(rows)))
    torch.nn.init.normal_(built.module.linear.weight)
    torch.testing.assert_close(built.head(looked_up), built.module(column.take(rows)))
    assert built.features_of_column(column).take(rows[:0]).shape == (0, column.width)

    finished = model(columns, training=False)
    finished.module.load_state_dict(built.module.state_dict())
    summed = finished.features_of_column(column).take(rows)
    torch.testing.assert_close(finished.head(summed), built.module(column.take(rows)))
