"""Notes about the data that are more than remarks: caveats on the guarantee, and objections to a run.

They come from exact values. That is the owner's check: whoever holds the data may look at it before any
training. That a run passed it is outside epsilon, like the cleaning that came before.
"""

from collections.abc import Collection, Iterable
from enum import Enum, auto

import numpy as np

from dptrain.errors import DptrainError

_FEWEST_LOST, _LEAST_SHARE_LOST = 3, 0.01


class Caveat(str):
    """A note that a reader adds to its others. The console shows all of it, and the run saves `saved`.

    `saved` must quote no cell and count no rows: that goes into `detail`, which only the console gets.
    With `voids`, the run is marked as not private, and `saved` is the reason.
    """

    saved: str
    voids: bool

    def __new__(cls, saved: str, detail: str = "", voids: bool = False) -> "Caveat":
        """`saved` is a clause or sentences without the last full stop, as any note is."""
        note = super().__new__(cls, f"{detail}: {saved}" if detail else saved)
        note.saved, note.voids = saved, voids
        return note


class Fault(Enum):
    """What is wrong, which decides the runs that an objection stops. See training/planning.py."""

    LOSS = auto()  # a material part of the data would be lost or misread
    PEOPLE = auto()  # people seem to repeat, and dataset.user does not say who they are
    LEAK = auto()  # one unit could decide something that is saved without noise


class Objection(str):
    """A reason to stop a new run before it trains. Its text names the cause, and the setting that settles it.

    A reader adds it to its notes, and never asks whether it applies.
    """

    fault: Fault

    def __new__(cls, fault: Fault, message: str) -> "Objection":
        """`message` has one or two lines."""
        objection = super().__new__(cls, message)
        objection.fault = fault
        return objection


def raise_objections(notes: Iterable[str], faults: Collection[Fault]) -> None:
    """Raise the first objection among `notes` that is about one of these faults."""
    for note in notes:
        if isinstance(note, Objection) and note.fault in faults:
            raise DptrainError(str(note))


def remarks(notes: Iterable[str]) -> list[str]:
    """The notes that are shown when a run goes ahead: each once, and no objection."""
    return list(dict.fromkeys(note for note in notes if not isinstance(note, Objection)))


def people_question(evidence: str, setting: object) -> Objection:
    """The question of who is a person. `setting` is the value of dataset.user that `evidence` points to."""
    return Objection(
        Fault.PEOPLE,
        f"{evidence}, and a person with several rows is less protected than epsilon says.\n"
        f"Set dataset.user={setting} to protect each person with all their rows, or dataset.user=row if each "
        "row is a different person.",
    )


def units_among(chosen: np.ndarray, owners: np.ndarray | None) -> float:
    """How many units the `chosen` rows amount to. All the rows of one person together count as one.

    `chosen` is bool [rows], and `owners` has a number for each row's person, if rows have ids.
    """
    if owners is None:
        return float(np.count_nonzero(chosen))
    return float((1 / np.bincount(owners)[owners[chosen]]).sum())


def is_material(lost: np.ndarray, owners: np.ndarray | None) -> bool:
    """Whether the `lost` rows matter: three units and a hundredth of all, or else most of them."""
    if not lost.any():
        return False
    units = units_among(lost, owners)
    share = units / units_among(np.ones(len(lost), bool), owners)
    return share > 0.5 or (round(units, 6) >= _FEWEST_LOST and share > _LEAST_SHARE_LOST)
