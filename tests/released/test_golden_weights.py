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


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_a_seeded_run_ends_where_it_did(cli, tmp_path, monkeypatch, folder, case):
    if "dataset=table" in case["overrides"] and "dataset.user" not in case["overrides"]:
        monkeypatch.setattr(source, "SPLIT", source.FIRST_SPLIT)  # a new run holds out other rows
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    succeeded(cli(*case["overrides"].split(), "hydra.run.dir=run"))
    run = Path("run")

    lines = metrics_of(run)
    assert [line["step"] for line in lines] == case["metric_steps"]
    for line, fields in zip(lines, case["metric_fields"], strict=True):
        assert set(fields) <= line.keys()
    shapes = {name: list(tensor.shape) for name, tensor in load_file(run / "model.safetensors").items()}
    assert shapes == case["shapes"]

    if draws_other_masks(case):
        untested = {name: value for name, value in case["summary"].items() if not name.startswith("test_")}
        assert_fields_kept(summary_of(run), untested)
        pytest.skip("this build of torch draws other dropout masks, so the weights cannot be compared")
    assert_weights_kept(weights_of(run)[:: case["stride"]], case["weights"])
    assert_fields_kept(summary_of(run), case["summary"])
