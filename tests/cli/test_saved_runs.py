"""Runs whose data has moved or whose files are damaged, and predictions that are written as they come."""

import shutil
import tracemalloc

import numpy as np
import pytest
import torch
from support import assert_refused

import dptrain
from dptrain.objectives.classification import Classification


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    np.savez(folder / "a.npz", x_train=np.eye(200, 2, dtype=np.float32), y_train=np.arange(200) % 100)
    dptrain.run(
        f"dataset=arrays dataset.path={folder}/a.npz dataset.classes=100 dataset.size=160 model=linear "
        f"noise=none train.steps=1 hydra.run.dir={folder}/run"
    )
    (folder / "a.npz").rename(folder / "moved.npz")
    return folder


@pytest.fixture
def run(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    return tmp_path / "run"


def test_moved_data_is_explained_and_resume_remembers_its_place(cli, run):
    assert_refused(cli("evaluate", run), "a.npz", "dataset.path=NEW")
    (run / "summary.json").unlink()
    assert_refused(cli("resume", run), "a.npz", "dataset.path=NEW")
    assert_refused(cli("resume", run, "dataset.path=wrong.npz"), "wrong.npz")
    assert "wrong" not in (run / "config.yaml").read_text()
    assert cli("resume", run, "dataset.path=moved.npz").status == 0
    assert cli("evaluate", run).status == 0


def test_a_config_that_is_cut_anywhere_is_named_with_its_repair(cli, run):
    whole = (run / "config.yaml").read_bytes()
    for length in [*range(0, len(whole) - 2, 53), len(whole) - 2]:
        (run / "config.yaml").write_bytes(whole[:length])
        assert_refused(cli("resume", run), "config.yaml is truncated or damaged", "Delete it", "plan.json")
    for name in ("config.yaml", "summary.json"):
        (run / name).unlink()
    assert cli("resume", run, "dataset.path=moved.npz").status == 0
    assert "moved.npz" in (run / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "command", "repair", "deleted"),
    [
        ("summary.json", "resume", "Delete it", "summary.json"),
        ("model.safetensors", "evaluate", "Delete summary.json", "summary.json"),
        ("metrics.jsonl", "report", "Delete it", "metrics.jsonl"),
        ("preprocessing.json", "evaluate", "restore it", None),
    ],
)
def test_other_damaged_files_are_named_with_a_repair_that_works(cli, run, name, command, repair, deleted):
    moved = [] if command == "report" else ["dataset.path=moved.npz"]
    (run / name).write_bytes((run / name).read_bytes()[:30])
    assert_refused(cli(command, run, *moved), f"{name} is truncated or damaged", repair)
    if deleted:
        (run / deleted).unlink()
        assert cli("resume", run, *moved).status == cli(command, run, *moved).status == 0


def test_predict_holds_few_of_its_rows_in_memory(cli, run, tmp_path, monkeypatch):
    monkeypatch.setattr("dptrain.inference.scored_lines._MOST_IN_MEMORY", 100_000)
    np.savez(tmp_path / "new.npz", x=np.zeros((1000, 2), np.float32))
    tracemalloc.start()
    try:
        assert cli("predict", run, "new.npz", "train.chunk_size=20", "-o", "out.csv").status == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (tmp_path / "out.csv").stat().st_size


def test_a_prediction_that_fails_midway_leaves_the_old_file(cli, run, tmp_path, monkeypatch):
    def fail_later(self, outputs, encoding):
        if len(outputs) == 1:
            raise RuntimeError("no memory")
        return [["0"]] * len(outputs)

    monkeypatch.setattr(Classification, "predictions", fail_later)
    np.savez(tmp_path / "new.npz", x=np.zeros((5, 2), np.float32))
    (tmp_path / "out.csv").write_text("old")
    assert_refused(cli("predict", run, "new.npz", "train.chunk_size=2", "-o", "out.csv"), "no memory")
    assert (tmp_path / "out.csv").read_text() == "old" and not list(tmp_path.glob(".dptrain*"))


class Sum(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).sum(1)


def test_rows_of_mixed_lengths_are_streamed_in_their_order(tmp_path):
    items = [(torch.randn(1 + row * 7 % 5, 2), row % 2) for row in range(40)]
    model = Sum(2, 2)
    dptrain.run(["noise=none", "train.steps=1", f"hydra.run.dir={tmp_path}"], model=model, dataset=items)
    trained = dptrain.load(tmp_path, model=model)
    columns, lines = trained.stream(items)
    first = next(lines)
    assert torch.is_grad_enabled()
    expected = [model(x[None]).softmax(1)[0, 1].item() for x, _ in items]
    streamed = [float(line[columns.index("p_1")]) for line in (first, *lines)]
    assert streamed == pytest.approx(expected, abs=1e-6)
    assert trained.predict(items)["p_1"].tolist() == pytest.approx(expected, abs=1e-6)
