"""Seeded runs end with the weights and the summary that a release gave them."""

import shutil
from pathlib import Path

import pytest
import torch
from recorded import assert_fields_kept, assert_weights_kept, records, succeeded
from safetensors.torch import load_file
from support import metrics_of, summary_of, weights_of

from dptrain.data import source

CASES = [
    pytest.param(folder, case, id=f"{folder.parent.name}-{name}")
    for folder, golden in records("golden.json")
    for name, case in golden["cases"].items()
]


def draws_other_masks(case):
    """Builds of torch differ in how dropout uses the generator, as those with and without MKL do."""
    if "mask_of_seed_0" not in case:
        return False
    torch.manual_seed(0)
    return torch.nn.functional.dropout(torch.ones(64)).int().tolist() != case["mask_of_seed_0"]


def former_defaults(words):
    """The settings that undo the corrections of a release's biased outputs."""
    calibrated = {"dataset=table", "dataset=text"} & set(words) or any(
        "class_weights" in word for word in words
    )
    return ["model=linear"] * ("dataset=table" in words) + ["objective.calibration_share=0"] * bool(
        calibrated
    )


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_a_seeded_run_ends_where_it_did(cli, tmp_path, monkeypatch, folder, case):
    if "dataset=table" in case["overrides"] and "dataset.user" not in case["overrides"]:
        monkeypatch.setattr(source, "SPLIT", source.FIRST_SPLIT)  # a new run holds out other rows
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    words = case["overrides"].split()
    succeeded(cli(*words, *former_defaults(words), "hydra.run.dir=run"))
    run = Path("run")

    lines = metrics_of(run)
    assert [line["step"] for line in lines] == case["metric_steps"]
    for line, fields in zip(lines, case["metric_fields"], strict=True):
        assert set(fields) <= line.keys()
    if "dataset=table" in words and not any("dataset.categories" in word for word in words):
        # A new run selects categories by their names, so it has other inputs, and pays a little for that.
        assert case["summary"].keys() <= summary_of(run).keys()
        for name in ("epsilon", "noise_multiplier", "statistics_multiplier", "dataset_size"):
            assert summary_of(run)[name] == pytest.approx(case["summary"][name], rel=2e-3)
        return
    shapes = {name: list(tensor.shape) for name, tensor in load_file(run / "model.safetensors").items()}
    assert shapes == case["shapes"]

    if draws_other_masks(case):
        untested = {name: value for name, value in case["summary"].items() if not name.startswith("test_")}
        assert_fields_kept(summary_of(run), untested)
        pytest.skip("this build of torch draws other dropout masks, so the weights cannot be compared")
    assert_weights_kept(weights_of(run)[:: case["stride"]], case["weights"])
    assert_fields_kept(summary_of(run), case["summary"])
