"""Models that work on a CPU and would fail on a GPU, unless something is done about it."""

import math
from pathlib import Path

import own_code
import pytest
import torch
import torch.nn.functional as F
from runner import Runner
from torch import nn

import dptrain
from dptrain.errors import DptrainError
from dptrain.gradients.checks.engine_choice import ENGINES
from dptrain.gradients.engine import UnitLoss
from dptrain.gradients.precision import Precision
from dptrain.gradients.rules.experts import Experts

UNPLACED = ["train.steps=2", "train.batch_size=8", "noise.multiplier=1", "privacy.scope=training"]
SETTINGS = [*UNPLACED, "hydra.run.dir=run"]


def gradients(engine, module, loss, units, device, precision=None):
    """Each unit's whole gradient [units, weights], on the CPU."""
    unit_loss = UnitLoss(module.to(device), loss, precision or Precision())
    found = ENGINES[engine](unit_loss)({k: v.to(device) for k, v in units.items()})
    return torch.cat([gradient.dense().flatten(1).cpu() for gradient in found], 1)


def recurrent_gradients(device, kind, training):
    module = own_code.Recurrent(getattr(nn, kind), 3, 1).train(training)
    arguments = module, lambda batch: module(batch["x"])[:, 0].square(), {"x": torch.randn(3, 2, 4, 3)}
    expected = gradients("loop", *arguments, "cpu")
    for engine in ENGINES:
        torch.testing.assert_close(gradients(engine, *arguments, device), expected, rtol=1e-3, atol=1e-5)
    assert torch.backends.cudnn.enabled and not hasattr(nn.LSTM.forward, "__wrapped__")


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_every_engine_runs_a_recurrent_layer_that_flattens_itself(there, kind, training):
    there(recurrent_gradients, kind, training)


class ColumnAsId(nn.Module):
    """Its first column is a shop's number, which random inputs are not."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.table, self.head = kind, nn.Embedding(2, 4), nn.Linear(4, 2)

    def forward(self, rows):
        ids = (2 * rows[:, 0]).long()
        found = self.table(ids) if self.kind == "embedding" else self.table.weight.index_select(0, ids)
        return self.head(found * rows[:, 1:])


def shops(highest=0.5):
    rows = [(torch.tensor([row % 2 / 2, row / 40]), row % 2) for row in range(40)]
    return [*rows, (torch.tensor([highest, 0.0]), 0)]


def train_and_predict_on_ids(device, kind):
    with Runner(device).in_use():
        # A bad row is refused, and the device can still be used.
        with pytest.raises(DptrainError, match=r"40.* (outside|out of range)"):
            dptrain.run([*UNPLACED, "dataset.test_share=0"], ColumnAsId(kind), shops(highest=7))
        assert dptrain.run(SETTINGS, ColumnAsId(kind), shops())["engine"] == "fast"
        trained = dptrain.load("run", model=ColumnAsId(kind))
        with pytest.raises(DptrainError, match="out of range"):
            trained.predict(shops(highest=7))
        assert len(trained.predict(shops())) == 41


@pytest.mark.parametrize("kind", ["embedding", "index_select"])
def test_a_model_may_use_a_column_as_an_id(there, kind):
    there(train_and_predict_on_ids, kind)


class FailsAfterTraining(nn.Module):
    """Once it is told to, it looks up an id that is out of range, as a model may on made-up rows."""

    def __init__(self, failing):
        super().__init__()
        self.failing, self.table, self.head = failing, nn.Embedding(1, 2), nn.LazyLinear(2)

    def forward(self, rows):
        return self.head(rows) + self.table(torch.full_like(rows[:, 0], self.failing(), dtype=torch.long))


def finish_without_effects(device):
    Path("a.csv").write_text("x,y\n" + "".join(f"{row},{row % 2}\n" for row in range(40)))
    table = ["dataset=table", "dataset.path=a.csv", "dataset.label=y", "objective.calibration_share=0"]
    lines = []
    with Runner(device).in_use():
        dptrain.run([*SETTINGS, *table], FailsAfterTraining(lambda: len(lines)), callback=lines.append)
    assert Path("run/model.safetensors").exists() and not Path("run/effects.json").exists()


def test_a_model_that_fails_on_the_rows_of_the_effects_still_finishes_its_run(there):
    there(finish_without_effects)


class BytesAsIds(nn.Module):
    """It fails on a Dataset's bytes as floats, and as whole numbers unless they are 0 or 1."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(2, 2))

    def forward(self, codes):
        return self.table.index_select(0, codes[:, 0])


def train_on_bytes(device):
    rows = [(torch.ones(3, dtype=torch.uint8), row % 2) for row in range(40)]
    with Runner(device).in_use():
        dptrain.run(SETTINGS, BytesAsIds(), rows)
        assert len(dptrain.load("run", model=BytesAsIds()).predict(rows)) == 40


def test_a_model_may_fail_while_it_is_asked_whether_bytes_are_ids(there):
    there(train_on_bytes)


def meta_on_ids(device):
    meta = ["objective=meta", "objective.ways=2", "objective.shots=1", "objective.test_tasks=2"]
    rows = [(inputs, row % 6) for row, (inputs, _) in enumerate(2 * shops())]
    with Runner(device).in_use():
        dptrain.run([*SETTINGS, *meta, "objective.first_order=true"], ColumnAsId("index_select"), rows)
    assert Path("run/model.safetensors").exists()


def test_so_may_a_model_that_is_meta_trained(there):
    there(meta_on_ids)


# Each takes outputs [rows, 3] and ids [rows], of which 3 is out of range.
LOOKUPS = {
    "gather": lambda outputs, ids: outputs.gather(1, ids[:, None])[:, 0],
    "index_select": lambda outputs, ids: torch.index_select(outputs.T, dim=0, index=ids).sum(1),
    "subscript": lambda outputs, ids: outputs[None][..., torch.arange(len(ids), device=ids.device), ids - 4][
        0
    ],
    "cross_entropy": lambda outputs, ids: F.cross_entropy(outputs, ids, reduction="none", ignore_index=1),
    "nll_loss": lambda outputs, ids: F.nll_loss(outputs, ids.where(ids != 1, -100), reduction="none"),
    "embedding": lambda outputs, ids: F.embedding(ids, outputs.T).sum(1) * outputs[:, 0],
    "embedding_bag": lambda outputs, ids: F.embedding_bag(ids[:, None], outputs.T.contiguous()).sum(1),
    "probability": lambda outputs, ids: F.binary_cross_entropy(
        outputs[:, 0].sigmoid(), ids / 2, reduction="none"
    ),
}


def step_with_a_bad_id(device, name):
    module = nn.Linear(2, 3)
    ids = torch.tensor([[1, 2], [2, 0 if name == "subscript" else 3], [2, 2]])
    units = {"x": torch.randn(3, 2, 2), "ids": ids}

    def loss(batch):
        return LOOKUPS[name](module(batch["x"]), batch["ids"]).square()

    expected = gradients("loop", module, loss, {key: value[::2] for key, value in units.items()}, "cpu")
    for engine in ENGINES:
        found = gradients(engine, module, loss, units, device)
        torch.testing.assert_close(found[::2], expected, rtol=1e-3, atol=1e-5)
        assert math.isnan(found[1].norm()), engine  # so the clipping rule drops it


@pytest.mark.parametrize("name", LOOKUPS)
def test_in_a_step_an_id_out_of_range_drops_its_own_unit_alone(there, name):
    there(step_with_a_bad_id, name)


def probabilities_under_autocast(device):
    module = nn.Linear(2, 1)
    units = {"x": torch.randn(3, 2, 2), "y": torch.rand(3, 2)}

    def loss(batch):
        probabilities = module(batch["x"])[:, 0].sigmoid().half()  # as under CUDA's autocast
        return nn.BCELoss(weight=batch["y"].half(), reduction="none")(probabilities, batch["y"].half())

    expected = gradients("loop", module, loss, units, "cpu")
    for engine in ENGINES:
        found = gradients(engine, module, loss, units, device, Precision(torch.float16))
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0.005)


def test_a_users_binary_cross_entropy_runs_in_16_bits(there):
    there(probabilities_under_autocast)


def frozen_weights_in_the_loop_engine(device):
    module = nn.Sequential(nn.Linear(4, 300), nn.Linear(300, 300).requires_grad_(False))
    arguments = module, lambda batch: module(batch["x"]).square().mean(1), {"x": torch.randn(3, 2, 4)}
    expected = gradients("vmap", *arguments, "cpu")
    torch.testing.assert_close(gradients("loop", *arguments, device), expected, rtol=1e-3, atol=1e-5)


def test_the_loop_engine_reads_large_frozen_weights_in_place(there):
    there(frozen_weights_in_the_loop_engine)


def routed_products(device):
    for ends in ([0, 0, 13], [13, 13, 13], [1, 2, 13], [4, 5, 9], [0, 0, 0], [1, 1, 1]):
        given = (
            torch.randn(max(ends[-1], 1) + 4 * (ends[-1] < 13), 2),
            torch.randn(3, 2, 5),
            torch.tensor(ends),
        )
        results = []
        for place in ("cpu", device):
            inputs, matrices, offsets = (tensor.detach().to(place) for tensor in given)
            outputs = Experts(inputs.requires_grad_(), matrices, offsets).forward(inputs, matrices, None)
            results.append([outputs.cpu(), torch.autograd.grad(outputs.sin().sum(), inputs)[0].cpu()])
        torch.testing.assert_close(*results)


def test_experts_give_the_cpus_products_however_the_rows_are_routed(there):
    there(routed_products)
