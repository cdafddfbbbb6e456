"""A run's settings are parsed once, by the command and from Python."""

from unittest.mock import patch

import dptrain
from dptrain.config import loading

SHORT = ["train.steps=1", "noise.multiplier=2"]


def test_the_settings_are_parsed_once(cli):
    with patch.object(loading, "refuse_conflicts", wraps=loading.refuse_conflicts) as last_check:
        assert cli(*SHORT, "hydra.run.dir=first").status == 0
        assert last_check.call_count == 1
        dptrain.run([*SHORT, "hydra.run.dir=second"])
        assert last_check.call_count == 2
