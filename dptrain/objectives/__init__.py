"""Objectives: all that differs between tasks.

`objective=NAME` is the file conf/objective/NAME.yaml and the module NAME in this package, whose OBJECTIVE is
a dataclass with a field for each key of that file. Nothing else asks which objective a run has.
"""

import importlib
from typing import TYPE_CHECKING, Any

from dptrain.config.loading import option_keys, parse_part

if TYPE_CHECKING:
    from dptrain.objectives.objective import Objective


def build_objective(settings: dict[str, Any]) -> "Objective":
    """The objective that the settings of the `objective` group describe, with their values checked."""
    kind = str(settings.get("kind"))
    option_keys("objective", kind)  # which refuses a kind that has no file
    objective = parse_part(importlib.import_module(f"{__name__}.{kind}").OBJECTIVE, "objective", settings)
    objective.check_settings()
    return objective
