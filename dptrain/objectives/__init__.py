"""Objectives: all that differs between tasks.

`objective=NAME` is the file conf/objective/NAME.yaml and the module NAME in this package, whose OBJECTIVE is
a dataclass with a field for each key of that file. Nothing else asks which objective a run has.

    objective.py   the interface: all that the rest of dptrain asks of an objective
    supervised.py  the base classes that most objectives extend. To add an objective, start with these two.
    shared/        parts that several objectives use
    the others     one module an objective
"""

import importlib
from typing import TYPE_CHECKING, Any

from dptrain.config.known_keys import option_keys
from dptrain.config.loading import parse_part

if TYPE_CHECKING:
    from dptrain.objectives.objective import Objective


def build_objective(settings: dict[str, Any]) -> "Objective":
    """The objective that the settings of the `objective` group describe, with their values checked."""
    kind = str(settings.get("kind"))
    option_keys("objective", kind)  # which refuses a kind that has no file
    module = importlib.import_module(f"{__name__}.{kind}")
    objective = parse_part(module.OBJECTIVE, "objective", settings)
    objective.check_settings()
    return objective
