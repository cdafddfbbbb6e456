"""Pre-trained and fixed-feature models, from the command that trains them to their predictions."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import summary_of

# The noise is seeded, so that what a few steps learn is no matter of luck.
COMMON = ["train.batch_size=32", "train.steps=8", "noise.multiplier=1", "privacy.insecure_seed=0"]
COMMON += ["privacy.scope=training"]  # for exact test metrics, to which `evaluate` and `predict` are held
IMAGES = ["dataset=arrays", "dataset.path=images.npz"]
TEXTS = ["dataset=text", "dataset.path=texts.csv", "dataset.test_path=new.csv", "dataset.label=tone"]
NEW_ROWS = 16


def stripes(count, seed):
    """Grainy stripes that run across in class 0, and down in class 1."""
    labels = np.arange(count) % 2
    across = np.broadcast_to(150 * (np.arange(8)[:, None] // 2 % 2), (8, 8))
    grain = np.random.RandomState(seed).randint(0, 100, (count, 8, 8))
    return (np.stack([across, across.T])[labels] + grain).astype(np.uint8), labels


@pytest.fixture
def images(tmp_path):
    x_train, y_train = stripes(64, seed=0)
    x, y = stripes(NEW_ROWS, seed=1)
    np.savez(tmp_path / "images.npz", x_train=x_train, y_train=y_train, x_test=x, y_test=y)
    np.savez(tmp_path / "new.npz", x=x, y=y)


@pytest.fixture
def texts(tmp_path):
    dice = random.Random(0)
    words = {"cold": ["not", "was"], "warm": ["good", "very"]}
    for name, count in (("texts.csv", 64), ("new.csv", NEW_ROWS)):
        tones = list(words) * (count // 2)
        lines = [f"{' '.join(dice.choices(words[tone], k=dice.randint(2, 5)))},{tone}\n" for tone in tones]
        (tmp_path / name).write_text("text,tone\n" + "".join(lines))


def trained(cli, run, *overrides):
    result = cli(*COMMON, *overrides, f"hydra.run.dir={run}")
    assert result.status == 0, result.err
    assert summary_of(Path(run))["engine"] == "fast"
    return load_file(f"{run}/model.safetensors")


def assert_used_as_trained(cli, run, rows):
    """Training tests the model that it holds, often on stored features; the others load the saved one."""
    summary = summary_of(Path(run))
    result = cli("evaluate", run)
    assert result.status == 0, result.err
    metrics = json.loads(result.out)
    assert metrics["test_loss"] == pytest.approx(summary["test_loss"], rel=1e-3, abs=1e-4)
    assert metrics["test_confusion_matrix"] == summary["test_confusion_matrix"]
    assert summary["test_auroc"] > 0.8

    result = cli("predict", run, rows, "-o", "scores.csv")
    assert result.status == 0, result.err
    _, *lines = csv.reader(Path("scores.csv").read_text().splitlines())
    of_true_class = [float(line[1 + row % 2]) for row, line in enumerate(lines)]
    assert len(lines) == NEW_ROWS
    assert -np.log(of_true_class).mean() == pytest.approx(summary["test_loss"], rel=1e-3, abs=1e-4)


def tuning(folder, tune):
    settings = [f"model.name={folder}", f"model.tune={tune}"]
    if tune == "lora":
        pytest.importorskip("peft", reason="needs the timm or the text extra")
        settings.append("model.rank=2")
    return settings


def moved(before, after):
    return {name for name, tensor in before.items() if not torch.equal(tensor, after[name])}


def assert_low_rank(before, after, names, rank):
    for name in names:
        strengths = torch.linalg.svdvals((after[name] - before[name]).flatten(1))
        assert strengths[rank] < 1e-3 * strengths[0], name


@pytest.mark.parametrize("tune", ["head", "lora"])
def test_timm(cli, images, timm_folder, tune):
    after = trained(cli, "run", *IMAGES, "model=timm", *tuning(timm_folder, tune))
    before = load_file(f"{timm_folder}/model.safetensors")
    assert after.keys() == before.keys()
    assert after["fc.weight"].shape[0] == 2 and after["fc.weight"].all()

    body = {name: tensor for name, tensor in before.items() if not name.startswith("fc.")}
    adapted = {name for name, tensor in body.items() if tensor.ndim == 4 and tune == "lora"}
    assert moved(body, after) == adapted  # so BatchNorm kept its statistics
    assert_low_rank(body, after, adapted, 2)
    assert_used_as_trained(cli, "run", "new.npz")


@pytest.mark.parametrize("tune", ["head", "lora", "all"])
def test_hf_text(cli, texts, bert_folder, tune):
    saved = trained(cli, "run", *TEXTS, "model=hf_text", "model.max_tokens=8", *tuning(bert_folder, tune))
    assert saved["classifier.weight"].shape[0] == 2 and saved["classifier.weight"].all()

    before = load_file(f"{bert_folder}/model.safetensors")
    after = {name.removeprefix("distilbert."): tensor for name, tensor in saved.items()}
    linear = {name for name, tensor in before.items() if tensor.ndim == 2 and "embeddings" not in name}
    assert moved(before, after) == {"head": set(), "lora": linear, "all": set(before)}[tune]
    if tune == "lora":
        assert_low_rank(before, after, linear, 2)
    assert_used_as_trained(cli, "run", "new.csv")


@pytest.mark.parametrize("tune", ["head", "lora"])
def test_a_fine_tuned_run_is_a_starting_point(cli, images, timm_folder, tune):
    pytest.importorskip("peft", reason="needs the timm extra")
    timm = *IMAGES, "model=timm", f"model.name={timm_folder}"
    first = trained(cli, "first", *timm, "model.tune=all")
    again = trained(cli, "again", *timm, f"model.tune={tune}", "model.weights=first", "optimizer.lr=0")
    torch.testing.assert_close(again, first, rtol=1e-4, atol=1e-5)
    losses = [summary_of(Path(run))["test_loss"] for run in ("first", "again")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("model", [["model=scatter_linear"], ["model=scatter_cnn", "model.width=4"]], ids=max)
def test_scattering(cli, images, model):
    after = trained(cli, "run", *IMAGES, *model)
    head = {name for name in after if name.startswith("head.")}
    assert summary_of(Path("run"))["trainable_weights"] == sum(after[name].numel() for name in head)
    assert_used_as_trained(cli, "run", "new.npz")

    # The features are no function of the private rows: a run on others saves the same ones.
    x, y = stripes(64, 2)
    np.savez("images.npz", x_train=255 - x, y_train=1 - y, x_test=x, y_test=y)
    assert moved(after, trained(cli, "other", *IMAGES, *model, "train.steps=1")) == head
