"""What a run tells whoever is watching."""

from collections.abc import Callable, Iterable
from typing import Any

from dptrain.findings import Finding

# Wraps a slow iteration, given a title and the number of items, to show a progress bar.
Progress = Callable[[Iterable[Any], str, int], Iterable[Any]]


def no_progress(items: Iterable[Any], title: str, total: int) -> Iterable[Any]:
    """The items, without a progress bar."""
    return items


class Observer:
    """This one is silent. The command's console overrides it."""

    def progress(self, items: Iterable[Any], title: str, total: int) -> Iterable[Any]:
        """The items of a slow iteration, passed through."""
        return items

    def note(self, finding: Finding) -> None:
        """Hear something that the user should know, such as a change made to the model."""

    def planned(self, facts: dict[str, str], private: bool) -> None:
        """Hear the plan before training, as lines by their labels, and whether the run has a guarantee."""

    def reported(self, metrics: dict[str, Any]) -> None:
        """Hear a line of metrics.jsonl, once it has been charged for and written."""
