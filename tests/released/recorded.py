"""What scripts/pin_release.py recorded of each release, and how closely it must be met."""

import json
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"

# Rounding differs between processors, and may swap two test rows whose scores are nearly equal.
_TOLERANCES = {"test_auroc": {"abs": 0.01}}
# Calibration ends anywhere within 0.1% of the budget.
_TOLERANCE = {"rel": 1e-3, "abs": 1e-9}


def records(name):
    """(folder, content) of each release's files of this name."""
    files = sorted(FIXTURES.glob(f"*/*/{name}"))
    assert files, f"{FIXTURES} has no {name}"
    return [(file.parent, json.loads(file.read_text())) for file in files]


def succeeded(result):
    assert result.status == 0, result.err
    return result


def assert_fields_kept(now, then):
    """Every recorded field has its value. New fields are allowed, and notes may be reworded."""
    assert not then.keys() - now.keys()
    wanted = {
        name: pytest.approx(value, **_TOLERANCES.get(name, _TOLERANCE)) if isinstance(value, float) else value
        for name, value in then.items()
        if name != "notes"
    }
    assert {name: now[name] for name in wanted} == wanted


def assert_weights_kept(now, then):
    np.testing.assert_allclose(now, then, rtol=1e-4, atol=2e-5)
