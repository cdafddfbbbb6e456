"""What a run does with the layers, the tensors and the settings that a caller brings."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy import sparse
from support import config_of, trainer_of
from torch import nn

import dptrain
from dptrain.data.encoding import Encoding
from dptrain.findings.about_models import (
    BatchNormReplaced,
    FrozenStatisticsUntrained,
    RunningStatisticsDropped,
    RunningStatisticsFrozen,
    WeightsWidened,
)
from dptrain.gradients.precision import exact_gradients
from dptrain.models.preparation import Weights, prepare_model, restore_model
from dptrain.reports.wording import words

X = torch.randn(16, 2, 6, generator=torch.Generator().manual_seed(0))
Y = torch.arange(16) % 2
ENCODING = Encoding([2, 6], ["0", "1"])
QUICK = ["train.batch_size=4", "train.steps=1", "noise.multiplier=1"]


def run(tmp_path, model, inputs=X, *overrides, labels=Y, loss=None):
    rows = list(zip(inputs, labels, strict=True))
    return dptrain.run([*QUICK, *overrides, f"hydra.run.dir={tmp_path}/run"], model, rows, loss)


def assert_predicts_like(tmp_path, fresh, inputs, expected):
    found = dptrain.load(tmp_path / "run", model=fresh).predict([(row,) for row in inputs])
    assert found["p_1"].tolist() == pytest.approx(expected.softmax(1)[:, 1].tolist(), abs=1e-4)


def normed(layer=None):
    torch.manual_seed(0)
    return nn.Sequential(
        layer or nn.InstanceNorm1d(2, track_running_stats=True), nn.Flatten(), nn.Linear(12, 2)
    )


def test_a_new_instance_norm_normalises_each_example_and_stores_nothing(tmp_path):
    model = normed()
    assert run(tmp_path, model)["replaced_layers"] == ["0"]
    assert not any("running" in name for name in load_file(tmp_path / "run/model.safetensors"))
    assert_predicts_like(tmp_path, normed(), 2 * X + 3, model.eval()(X))


@pytest.mark.parametrize("engine", ["fast", "loop"])
def test_an_outlier_under_instance_norm_stays_within_the_bound(engine):
    config = config_of(
        "train.batch_size=16", "dataset.size=16", "noise.multiplier=1", f"train.engine={engine}"
    )
    sums = []
    for inputs in (X[1:], torch.cat([1e4 + X[:1], X[1:]])):
        model = normed(nn.LazyInstanceNorm1d())
        sums.append(
            16
            * trainer_of(config, model, inputs, Y[-len(inputs) :], outputs=2, noise=False).private_step.take()
        )
        assert not list(model.buffers())
    assert 0 < (sums[0] - sums[1]).norm() <= 1 + 1e-5


def test_statistics_that_were_trained_or_that_a_run_saved_are_kept():
    config = config_of().model
    trained = normed()
    trained(X)
    assert prepare_model(config, ENCODING, given=trained).findings == [RunningStatisticsFrozen(("0",))]
    resumed = prepare_model(config, ENCODING, given=normed(), checkpoint=["model/0.running_mean"])
    assert not resumed.replaced_layers
    assert resumed.findings == [RunningStatisticsFrozen(("0",)), FrozenStatisticsUntrained(("0",))]
    restored = restore_model(config, ENCODING, Weights(normed().state_dict(), [], "a run"), normed())
    assert restored.module[0].track_running_stats


@pytest.mark.parametrize(
    ("layer", "finding", "sentence"),
    [
        (nn.BatchNorm1d(2, track_running_stats=False), BatchNormReplaced(("0",)), "by GroupNorm in 0."),
        (None, RunningStatisticsDropped(("0",)), "Dropped the running statistics of 0:"),
        (nn.LayerNorm(6).half(), WeightsWidened(), "16-bit weights are now float32"),
    ],
)
def test_each_change_to_a_module_is_reported(layer, finding, sentence):
    assert prepare_model(config_of().model, ENCODING, given=normed(layer)).findings == [finding]
    assert sentence in words(finding)


class Rotary(nn.Linear):
    def __init__(self, dtype=torch.complex64):
        super().__init__(12, 2)
        self.register_buffer("turns", torch.polar(torch.ones(6), torch.arange(6.0)).to(dtype))
        self.register_buffer("mix", torch.eye(12).to_sparse(), persistent=False)
        self.register_buffer("third", torch.tensor(1 / 3, dtype=torch.float64))

    def forward(self, x):
        turned = torch.view_as_real(torch.complex(x[:, 0], x[:, 1]) * self.turns)
        return super().forward(turned.flatten(1).float() @ self.mix.to_dense() * self.third)


def test_buffers_keep_their_types_and_values(tmp_path):
    model = Rotary(torch.complex128)
    run(tmp_path, model)
    for own, fresh in zip(model.buffers(), Rotary(torch.complex128).buffers(), strict=True):
        torch.testing.assert_close(own, fresh, rtol=0, atol=0)
    assert_predicts_like(tmp_path, Rotary(), X, model(X))


def test_tensors_that_cannot_be_noised_or_saved_are_named():
    for name, tensor in (("turns", nn.Parameter(torch.ones(6) * 1j)), ("third", torch.eye(2).to_sparse())):
        setattr(model := Rotary(), name, tensor)
        with pytest.raises(dptrain.DptrainError, match=f"the model's {name} is"):
            prepare_model(config_of().model, ENCODING, given=model)


def test_a_module_comes_back_as_it_came(tmp_path):
    def forms():
        tensors = [(p.dtype, p.stride(), p.requires_grad) for p in model.parameters()]
        return tensors, [layer.training for layer in model.modules()]

    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten(), nn.Linear(6, 2))
    model.double().to(memory_format=torch.channels_last).eval()[2].train()
    before = forms()
    run(tmp_path, model, X.view(16, 2, 2, 3), "model.freeze=0.bias")
    assert forms() == before
    assert torch.equal(model[4].weight.float(), load_file(tmp_path / "run/model.safetensors")["4.weight"])


class Bytes(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(201, 2)
        self.head = nn.LazyLinear(2)

    def forward(self, ids):
        return self.head(self.table(ids + 1).flatten(1))


def own_loss(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1], reduction="none")


@pytest.mark.parametrize("loss", [None, own_loss])
def test_bytes_are_ids_for_a_model_that_looks_them_up(tmp_path, loss):
    ids = torch.arange(152, 200, dtype=torch.uint8).view(16, 3)
    model = Bytes()
    overrides = ["objective.like=classification"] if loss else []
    assert run(tmp_path, model, ids, *overrides, loss=loss)["engine"] == "fast"
    assert_predicts_like(tmp_path, Bytes(), ids, model(ids.long()))
    with pytest.raises(dptrain.DptrainError, match="item 15 has a token outside"):
        run(tmp_path / "again", Bytes(), ids + 1, "dataset.test_share=0", loss=loss)


def test_bytes_are_ids_for_a_model_that_casts_them_itself(tmp_path):
    class Casts(Bytes):
        def forward(self, ids):
            return super().forward(ids.long())

    ids = torch.arange(48, dtype=torch.uint8).view(16, 3)
    model = Casts()
    run(tmp_path, model, ids)
    assert_predicts_like(tmp_path, Casts(), ids, model(ids))


def test_bytes_are_scaled_for_any_other_model(tmp_path):
    pixels = torch.arange(48, dtype=torch.uint8).view(16, 3)
    model = nn.Linear(3, 2)
    run(tmp_path, model, pixels)
    assert_predicts_like(tmp_path, nn.Linear(3, 2), pixels, model(pixels / 255))


@pytest.mark.parametrize(
    "form", [torch.Tensor.to_sparse, lambda row: sparse.csr_matrix(np.array([row.numpy()]))]
)
def test_sparse_inputs_and_labels_are_written_out(tmp_path, form):
    x = X[:, 0].relu()
    model = nn.Linear(6, 2)
    labels = [form(row) for row in (x[:, :2] > 0).float()]
    run(tmp_path, model, list(map(form, x)), "objective=multilabel", labels=labels)
    found = dptrain.load(tmp_path / "run", model=model).predict([(form(row),) for row in x])
    assert found["p_1"].tolist() == pytest.approx(model(x).sigmoid()[:, 1].tolist(), abs=1e-4)


BACKENDS = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv
SETTINGS = {
    "conv": lambda: setattr(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
    "newer": lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "older": lambda: torch.set_float32_matmul_precision("medium"),
    "anomalies": lambda: torch.set_anomaly_enabled(True),
    "float64": lambda: torch.set_default_dtype(torch.float64),
}


def torchs_state():
    flags = torch.backends.cudnn.enabled, torch.is_anomaly_enabled(), torch.get_default_dtype()
    return [backend.fp32_precision for backend in BACKENDS], *flags


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_a_callers_global_settings_have_no_effect_and_are_kept(tmp_path, setting):
    model = normed(nn.Identity())
    original = torchs_state()
    try:
        setting()
        before = torchs_state()
        with exact_gradients():
            assert not torch.is_anomaly_enabled()
            # CUDA reads this flag too, and reading it raises an error if the settings disagree.
            assert not torch.backends.cuda.matmul.allow_tf32
        assert run(tmp_path, model)["engine"] == "fast"
        assert torchs_state() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for backend, precision in zip(BACKENDS, original[0], strict=True):
            backend.fp32_precision = precision
        torch.set_anomaly_enabled(False)
        torch.set_default_dtype(torch.float32)
