"""objective=meta on each kind of a user's own data, from training to predictions."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import summary_of

COMMON = [
    "objective=meta",
    "objective.shots=2",
    "objective.test_tasks=4",
    "train.steps=2",
    "hydra.run.dir=run",
]
DATASET = """
import numpy as np, torch
def load():
    x = torch.randn(320, 4)
    data = torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long())
    data.person = np.arange(320) // 8
    return data
"""
NUMBERED = """
import torch
def load():
    return torch.utils.data.TensorDataset(torch.randn(320, 4), torch.arange(320) % 6)
def support():
    return torch.utils.data.TensorDataset(torch.randn(4, 4), torch.tensor([7, 7, 9, 9]))
"""


def table():
    rows = (f"p{row // 8},{row % 2 + row / 1000},word{row % 2} {row},{'ab'[row % 2]}" for row in range(320))
    Path("rows.csv").write_text("\n".join(["person,x,text,y", *rows]))
    return ["dataset.path=rows.csv", "dataset.label=y", "dataset.user=person", "dataset.classes=[a,b]"]


def folder(name, classes, stem="c"):
    for number in range(classes):
        Path(f"{name}/{stem}{number}").mkdir(parents=True)
        for row, pixels in enumerate(np.random.RandomState(number).randint(256, size=(8, 16, 16))):
            Image.fromarray(pixels.astype(np.uint8)).save(f"{name}/{stem}{number}/{row}.png")


def assert_covered(run, by_person):
    """Under the default scope, no run saves its test tasks. One without ids saves no class name either."""
    assert summary_of(run)["scope"] == "folder" and "test_accuracy_interval" in summary_of(run)
    assert not (run / "test_tasks.json").exists()
    assert not [file for file in run.rglob("*") if file.is_file() and b"species" in file.read_bytes()]
    statement, word = (run / "privacy.md").read_text(), "Yes" if by_person else "No"
    assert f"handed over? {word}." in statement and f"person protected? {word}." in statement


@pytest.mark.parametrize("kind", ["table", "text", "image_folder", "custom"])
def test_a_run_trains_adapts_and_predicts(cli, kind):
    support, classes, rows = "rows.csv", "ab", 320
    if kind == "table":
        own = [*table(), "dataset.drop=text"]
    elif kind == "text":
        own = [*table(), "dataset.text=text", "dataset.features=64"]
    elif kind == "custom":
        Path("mine.py").write_text(DATASET)
        own, support, classes = ["dataset.target=mine.py:load", "dataset.user=person"], "mine.py:load", "01"
        own.append("dataset.classes=2")
    else:
        folder("images", 8, "species")
        folder("new", 2)
        own = ["dataset.path=images", "dataset.image_size=16", "dataset.test_share=0", "objective.ways=2"]
        own, support, classes, rows = [*own, "model=conv4", "model.width=4"], "new", ["c0", "c1"], 16
    result = cli(f"dataset={kind}", *own, *COMMON)
    assert result.status == 0, result.err
    assert summary_of(Path("run"))["unit"] == "task" and summary_of(Path("run"))["private"]
    assert_covered(Path("run"), by_person=kind != "image_folder")

    result = cli("predict", "run", support, "--support", support, "-o", "out.csv")
    assert result.status == 0, result.err
    header, *lines = csv.reader(Path("out.csv").read_text().splitlines())
    assert header[:3] == ["prediction", *(f"p_{name}" for name in classes)] and len(lines) == rows


def test_the_classes_of_a_support_dataset_are_the_numbers_that_it_holds(cli):
    Path("mine.py").write_text(NUMBERED)
    result = cli("dataset=custom", "dataset.target=mine.py:load", "objective.ways=2", *COMMON)
    assert result.status == 0, result.err
    result = cli("predict", "run", "mine.py:support", "--support", "mine.py:support", "-o", "out.csv")
    assert result.status == 0, result.err
    assert Path("out.csv").read_text().splitlines()[0] == "prediction,p_7,p_9"
