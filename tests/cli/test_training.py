import itertools
import json
import math
import os
import subprocess
import sys
from dataclasses import asdict

import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import assert_refused, config_of, metrics_of, summary_of, weights_of

from dptrain.config.known_keys import GROUPS
from dptrain.privacy.accounting import spent
from dptrain.privacy.charge import Charge

SHORT = ("train.steps=4", "noise.multiplier=2")


def test_the_bare_command_learns_digits_within_its_budget(cli, tmp_path):
    result = cli("privacy.insecure_seed=0")
    (run,) = tmp_path.glob("outputs/*/*")
    summary, lines = summary_of(run), metrics_of(run)
    assert result.status == 0
    assert summary["test_accuracy"] >= 0.9
    assert 2.99 < summary["epsilon"] <= 3
    assert summary["engine"] == "fast"
    assert all(a["epsilon"] < b["epsilon"] for a, b in itertools.pairwise(lines))
    assert len(lines) == config_of().train.epochs == result.out.count("\nepoch ")
    assert (summary["private"], "NOT PRIVATE" in result.out) == (False, True)
    assert "NOT private" in (run / "privacy.md").read_text()


def test_a_private_run_reports_the_epsilon_of_what_it_did_and_nothing_raw(cli, tmp_path):
    result = cli("clip=global", "noise.multiplier=1.1", "train.epochs=2", "hydra.run.dir=run")
    summary, statement = summary_of(tmp_path / "run"), (tmp_path / "run/privacy.md").read_text()
    rate = summary["batch_size"] / 1437
    assert (summary["private"], summary["sample_rate"], summary["steps"]) == (True, rate, math.ceil(2 / rate))
    assert summary["epsilon"] == spent([Charge("gaussian", 1.1, rate, summary["steps"])], 1e-5).epsilon
    assert all(word in statement for word in ("add-or-remove", "Poisson", "test rows", "1,437", "1e-05"))
    assert "\x1b" not in result.out
    assert not [
        key
        for line in metrics_of(tmp_path / "run")
        for key in line
        if "train" in key or "batch" in key or "seconds" in key
    ]
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["noise"]["multiplier"] == 1.1


def test_a_terminal_gets_tables(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert cli(*SHORT).out.count("╭") == 2


def test_insecure_logs_are_written_and_marked(cli, tmp_path):
    cli(*SHORT, "privacy.insecure_logs=true", "hydra.run.dir=run")
    line = metrics_of(tmp_path / "run")[-1]
    assert line["not_private"] and line["median_gradient_norm"] > 0 and line["train_loss"] > 0
    assert not summary_of(tmp_path / "run")["private"]


def test_a_run_without_noise_has_no_epsilon(cli, tmp_path):
    assert cli("clip=none", "noise=none", "train.epochs=5", "hydra.run.dir=run").status == 0
    summary = summary_of(tmp_path / "run")
    assert (summary["private"], summary["epsilon"]) == (False, None)
    assert summary["test_accuracy"] > 0.85


def test_the_public_seed_fixes_the_start_and_not_the_noise(cli, tmp_path):
    for name, extra in {"a": "seed=0", "b": "seed=0", "c": "optimizer.lr=0", "d": "optimizer.lr=0"}.items():
        cli(*SHORT, extra, f"hydra.run.dir={name}")
    a, b, c, d = (weights_of(tmp_path / name) for name in "abcd")
    assert (a != b).all()
    assert torch.equal(c, d)


def test_engine_and_chunk_size_change_nothing(cli, tmp_path):
    for number, extra in enumerate(
        ["train.chunk_size=64", "train.chunk_size=7", "train.engine=vmap", "train.engine=loop"]
    ):
        cli(
            "model=lenet5",
            "train.batch_size=64",
            "train.steps=2",
            "privacy.insecure_seed=1",
            extra,
            f"hydra.run.dir={number}",
        )
        torch.testing.assert_close(weights_of(tmp_path / str(number)), weights_of(tmp_path / "0"))
        assert summary_of(tmp_path / str(number))["epsilon"] == summary_of(tmp_path / "0")["epsilon"]


@pytest.mark.parametrize(
    "model",
    ["mlp", "cnn", "norm_cnn", "lenet5", "resnet18", "wrn model.depth=10 model.width=1", "vit model.depth=1"],
)
def test_every_built_in_model_runs_on_the_fast_engine(cli, tmp_path, model):
    assert (
        cli(
            *f"model={model}".split(),
            "train.steps=1",
            "train.batch_size=8",
            "noise.multiplier=1",
            "hydra.run.dir=run",
        ).status
        == 0
    )
    summary = summary_of(tmp_path / "run")
    assert summary["engine"] == "fast"
    assert json.loads(cli("evaluate", "run").out)["test_loss"] == pytest.approx(
        summary["test_loss"], rel=1e-4
    )


def test_a_custom_model_keeps_its_weights_and_its_keys(cli, tmp_path):
    (tmp_path / "my net.py").write_text(
        "from torch import nn\n"
        "def make(shape, outputs):\n"
        "    net = nn.Sequential(nn.Flatten(), nn.Linear(shape[1] * shape[2], 8), "
        "nn.BatchNorm1d(8), nn.LazyLinear(outputs))\n"
        "    nn.init.constant_(net[1].bias, 0.25)\n"
        "    return net\n"
    )
    result = cli(
        *SHORT, "model=custom", "model.target=my net.py:make", "model.freeze=[1.bias]", "hydra.run.dir=run"
    )
    assert "Replaced BatchNorm by GroupNorm in 2" in result.out
    assert (load_file(tmp_path / "run/model.safetensors")["1.bias"] == 0.25).all()
    assert (
        json.loads(cli("evaluate", "run").out)["test_accuracy"]
        == summary_of(tmp_path / "run")["test_accuracy"]
    )


def test_runs_never_share_or_overwrite_a_folder(cli, tmp_path):
    cli(*SHORT), cli(*SHORT)
    first, _ = tmp_path.glob("outputs/*/*")
    before = {file: file.read_bytes() for file in first.iterdir()}
    assert_refused(cli(*SHORT, "seed=1", f"hydra.run.dir={first}"), "already holds a run")
    assert before == {file: file.read_bytes() for file in first.iterdir()}


def test_epsilon_needs_no_data_and_matches_training(cli, tmp_path):
    sized = (
        "dataset=cifar10",
        "dataset.size=1000",
        "train.batch_size=10",
        "train.steps=1000",
        "noise.multiplier=1",
    )
    assert "epsilon 1.829 at delta 1e-05" in cli("epsilon", *sized).out
    assert not list(tmp_path.iterdir())
    cli("train.steps=4", "hydra.run.dir=run")
    assert (
        json.loads(cli("epsilon", "--json", "train.steps=4").out).items()
        <= summary_of(tmp_path / "run").items()
    )


@pytest.mark.parametrize(
    ("group", "option"), [(group, option) for group in GROUPS for option in GROUPS[group]]
)
def test_every_option_composes(group, option):
    needs = {"public": ["compress.dataset=mnist"], "mask": ["compress.path=mask.npz"]}
    config = config_of(f"{group}={option}", *needs.get(option, []))
    assert group == "experiment" or asdict(config)[group]["kind"] == option


def test_a_dataset_brings_settings_and_an_override_wins():
    assert config_of("dataset=fashion_mnist").model.kind == "cnn"
    config = config_of("model=mlp", "dataset=fashion_mnist", "optimizer=adam", "train.batch_size=7")
    assert (config.model.kind, config.train.batch_size) == ("mlp", 7)
    assert config.optimizer.lr < config_of("dataset=fashion_mnist").optimizer.lr / 10


def test_help_does_not_import_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "dptrain", "--help"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "per_layer" in done.stdout
    assert "hydra" in done.stderr and "torch" not in done.stderr.replace("torch_", "")


@pytest.mark.skipif(
    not os.path.isdir("/usr/share/datasets/fashion-mnist"), reason="no Debian dataset-fashion-mnist"
)
def test_debians_fashion_mnist_is_found_and_learned(cli, tmp_path):
    cli(
        "dataset=fashion_mnist",
        "train.steps=30",
        "train.batch_size=512",
        "noise.multiplier=1",
        "hydra.run.dir=run",
    )
    summary = summary_of(tmp_path / "run")
    assert summary["dataset_size"] == 60_000
    assert summary["test_accuracy"] > 0.5


def test_a_run_without_the_objective_group_is_a_classification(cli, tmp_path):
    assert cli(*SHORT, "~objective", "hydra.run.dir=run").status == 0
    assert "test_accuracy" in summary_of(tmp_path / "run")
