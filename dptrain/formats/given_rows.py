"""Rows that come from Python, and from no file."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class GivenRows:
    """Rows that a Python caller passes to `predict`, in place of a file."""

    rows: Any

    def __str__(self) -> str:
        return "the data given"
