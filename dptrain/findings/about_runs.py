"""Findings about a run: its size, its start, its resuming and its end."""

from dataclasses import dataclass

from dptrain.findings import Caveat


@dataclass(frozen=True)
class SavedCaveat(Caveat):
    """A caveat that is read back from plan.json, which holds its words alone."""

    text: str


@dataclass(frozen=True)
class SavedVoidingCaveat(SavedCaveat):
    """One that marked the run as not private."""

    voids = True
