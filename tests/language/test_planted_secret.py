"""scripts/planted_secret.py, with a tiny model."""

import runpy
from pathlib import Path

import pytest
import tiny_lm

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/planted_secret.py"))


@pytest.mark.parametrize(("privacy", "leaks"), [("no privacy", True), ("epsilon 3", False)])
def test_one_persons_secret_is_completed_only_without_privacy(tmp_path, privacy, leaks):
    settings = [f"model.name={tiny_lm.folder()}", "model.tune=all", "optimizer.lr=0.03", "train.steps=40"]
    written = SCRIPT["completion"](tmp_path, "4821", [*SCRIPT["RUNS"][privacy], *settings], people=10)
    assert ("4821" in written) == leaks
