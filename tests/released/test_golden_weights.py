"""Seeded runs end with the weights and the summary that a release gave them."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from recorded import assert_fields_kept, assert_weights_kept, records, succeeded
from safetensors.torch import load_file
from support import metrics_of, summary_of, weights_of

from dptrain.data import earlier_splits
from dptrain.runs.commitment import saved_encoding
from dptrain.runs.folder import RunFolder

CASES = [
    pytest.param(folder, case, id=f"{folder.parent.name}-{name}")
    for folder, golden in records("golden.json")
    for name, case in golden["cases"].items()
]


def former_defaults(words):
    """The first release's scope, and the settings that undo the corrections of its biased outputs."""
    settings = ["privacy.scope=training"]
    if "dataset=table" in words:
        settings.append("model=linear")
    if {"dataset=table", "dataset=text"} & set(words) or any("class_weights" in word for word in words):
        settings.append("objective.calibration_share=0")
    return settings


def pin_first_split(cli, monkeypatch, settings):
    """Have the next run hold out the rows that the first release did. That rule reads a saved encoding.

    Returns the setting that declares that encoding's classes, if it has any.
    """
    succeeded(cli(*settings, "dataset.user=row", "train.steps=1", "hydra.run.dir=encoded"))
    encoding = replace(saved_encoding(RunFolder("encoded")), split=earlier_splits.FIRST)
    monkeypatch.setattr("dptrain.training.stages.read_data.saved_encoding", lambda folder: encoding)
    return [f"dataset.classes=[{','.join(encoding.outputs)}]"] if "classes" in encoding.survey else []


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_a_seeded_run_ends_where_it_did(cli, tmp_path, monkeypatch, folder, case):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    words, summary = case["overrides"].split(), case["summary"]
    settings = [*words, *former_defaults(words)]
    if "dataset.user=person" not in words:
        if "dataset.path=vectors.npz" in words:  # which has ids, so a new run asks who a person is
            settings.append("dataset.user=row")
            summary = summary | {"unit": "person"}
        elif {"dataset=table", "dataset=text", "dataset=custom"} & set(words):
            settings += pin_first_split(cli, monkeypatch, settings)
    succeeded(cli(*settings, "hydra.run.dir=run"))
    run = Path("run")

    lines = metrics_of(run)
    assert [line["step"] for line in lines] == case["metric_steps"]
    for line, fields in zip(lines, case["metric_fields"], strict=True):
        assert set(fields) <= line.keys()
    if "dataset=table" in words and not any("dataset.categories" in word for word in words):
        # A new run selects categories by their names, so it has other inputs, and pays a little for that.
        assert summary.keys() <= summary_of(run).keys()
        for name in ("epsilon", "noise_multiplier", "statistics_multiplier", "dataset_size"):
            assert summary_of(run)[name] == pytest.approx(summary[name], rel=2e-3)
        return
    shapes = {name: list(tensor.shape) for name, tensor in load_file(run / "model.safetensors").items()}
    assert shapes == case["shapes"]

    if "model.target=own.py:with_dropout" in words:
        # A new run keys torch's generator afresh at each step, so it draws other masks.
        untested = {name: value for name, value in summary.items() if not name.startswith("test_")}
        assert_fields_kept(summary_of(run), untested)
        return
    assert_weights_kept(weights_of(run)[:: case["stride"]], case["weights"])
    assert_fields_kept(summary_of(run), summary)
