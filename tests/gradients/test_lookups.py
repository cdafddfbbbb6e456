"""An id outside an embedding table stays its own unit's problem."""

import pytest
import torch
import torch.nn.functional as F
from reference import Model
from support import config_of, trainer_of
from torch import nn

from dptrain.errors import DptrainError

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
def test_a_unit_with_an_id_outside_the_table_adds_nothing(lookup, engine):
    hostile = torch.cat([torch.tensor([[7.0, 23.0]]), IDS[1:]])
    without = clipped_sum(lookup, engine, IDS[1:])
    assert without.norm() > 1
    torch.testing.assert_close(clipped_sum(lookup, engine, hostile), without)


def test_a_token_that_no_table_has_is_named_before_training():
    module = nn.Sequential(nn.Embedding(4, 2), nn.Flatten(), nn.Linear(4, 3))
    with pytest.raises(DptrainError, match="training row 4 has a token outside"):
        trainer_of(config_of("train.batch_size=4", "noise=none"), module, IDS.long(), torch.arange(16) % 3)
