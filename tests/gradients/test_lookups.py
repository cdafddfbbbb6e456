"""An id outside an embedding table stays its own unit's problem."""

import pytest
import torch
import torch.nn.functional as F
from reference import Model
from support import config_of, trainer_of
from torch import nn

from dptrain.errors import DptrainError
from dptrain.objectives.shared import supervised_problem

IDS = torch.arange(16)[:, None].repeat(1, 2).float() % 5
LOOKUPS = {
    "rule": lambda table, ids: F.embedding(ids, table),
    "no rule": lambda table, ids: F.embedding(ids, table * 2),
    "by name": lambda table, ids: F.embedding(weight=table * 2, input=ids),
    "torch": lambda table, ids: torch.embedding(table, ids),
    "aten": lambda table, ids: torch.ops.aten.embedding.default(table, ids),
}


def clipped_sum(lookup, engine, inputs):
    torch.manual_seed(0)
    module = Model(
        lambda m, x: m.head(lookup(m.table, x.long()).flatten(1)),
        table=nn.Parameter(torch.randn(5, 4)),
        head=nn.Linear(8, 3),
    )
    count = len(inputs)
    config = config_of(f"train.batch_size={count}", "noise=none", "train.steps=1", f"train.engine={engine}")
    built = trainer_of(config, module, inputs, torch.arange(16)[-count:] % 3)
    return count * built.private_step.take()


@pytest.mark.parametrize("engine", ["fast", "vmap", "loop"])
@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_a_unit_with_an_id_outside_the_table_adds_nothing(lookup, engine, monkeypatch):
    # As for a Dataset that draws such an id only after the check.
    monkeypatch.setattr(supervised_problem, "refuse_failing_rows", lambda *_: None)
    hostile = torch.cat([torch.tensor([[7.0, 23.0]]), IDS[1:]])
    without = clipped_sum(lookup, engine, IDS[1:])
    assert without.norm() > 1
    torch.testing.assert_close(clipped_sum(lookup, engine, hostile), without)


def test_a_token_that_no_table_has_is_named_before_training():
    module = nn.Sequential(nn.Embedding(4, 2), nn.Flatten(), nn.Linear(4, 3))
    with pytest.raises(DptrainError, match="training row 4 has a token outside"):
        trainer_of(config_of("train.batch_size=4", "noise=none"), module, IDS.long(), torch.arange(16) % 3)


SECOND_TABLES = {
    "embedding": (nn.Embedding(50, 2), lambda table, ids: table(ids)),
    "bag": (nn.EmbeddingBag(50, 2), lambda table, ids: table(ids[:, None])),
    "indexed": (nn.Embedding(50, 2), lambda table, ids: table.weight[ids]),
}


@pytest.mark.parametrize(
    ("kind", "columns", "dtype"),
    [
        ("embedding", 2, torch.int64),
        ("embedding", 26, torch.int64),
        ("embedding", 3, torch.float32),
        ("bag", 26, torch.int64),
        ("indexed", 3, torch.float32),
    ],
)
def test_an_id_is_held_to_its_own_table_and_not_to_the_largest(kind, columns, dtype):
    small, lookup = SECOND_TABLES[kind]
    module = Model(
        lambda m, x: m.head(m.large(x[:, 0].long()) + lookup(m.small, x[:, 1].long())),
        large=nn.Embedding(500, 2),
        small=small,
        head=nn.Linear(2, 3),
    )
    ids = torch.ones(16, columns, dtype=dtype)
    ids[3, 0], ids[9, 1] = 499, 50
    with pytest.raises(DptrainError, match="training row 9"):
        trainer_of(config_of("train.batch_size=4", "noise=none"), module, ids, torch.arange(16) % 3)
