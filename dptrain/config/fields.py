"""Schema fields that carry their own allowed range.

The defaults that users get are in conf/. A field's default here applies only when the key is absent: under an
option that lacks it, or in a run folder written before it existed. It must therefore be the neutral value.
"""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Range:
    """The finite numbers within the limits that are not None. `str` describes them for an error message."""

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None

    def __contains__(self, value: float) -> bool:
        return (
            -math.inf < value < math.inf
            and (self.above is None or value > self.above)
            and (self.at_least is None or value >= self.at_least)
            and (self.below is None or value < self.below)
            and (self.at_most is None or value <= self.at_most)
        )

    def __str__(self) -> str:
        given = {name: limit for name, limit in vars(self).items() if limit is not None}
        limits = [f"{name.replace('_', ' ')} {limit:g}" for name, limit in given.items()]
        return f"a finite number {' and '.join(limits)}".strip()


def number(default: float | None, **limits: float) -> Any:
    """A field for a number, or a list or mapping of numbers, within `limits` (the fields of Range)."""
    return field(default=default, metadata={"range": Range(**limits)})


def choice(*options: str) -> Any:
    """A field for one of `options`; the first is the default."""
    return field(default=options[0], metadata={"options": options})


def path() -> Any:
    """A field for a file, a folder or FILE.py:NAME. It is made absolute, so a run resumes from anywhere."""
    return field(default=None, metadata={"path": True})
