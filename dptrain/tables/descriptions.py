"""What a run saves of a table's columns."""

from typing import Any, TypedDict


class Layout(TypedDict):
    """What it takes to find a run's columns in another file.

    A column is given by its name, or by its position if the file has no header.
    """

    header: bool
    width: int
    separator: str | None
    inputs: list[Any]
    labels: list[Any]
    user: str | int | None


Description = dict[str, Any]
