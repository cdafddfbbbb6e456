"""Findings: what dptrain notices about the data, the model or a run, as typed values.

A function that notices something returns a finding, and its caller passes that on. A finding holds plain
values and no sentence: `reports/wording/` has the words, in a module of the same name as the finding's own.
The class that a finding extends decides what becomes of it:

    Remark        is shown to the user and never saved, so it may quote cells and count rows.
    PublicRemark  is shown, and may be saved. It depends only on settings, the model and noised outputs.
    Detail        is shown by `dptrain check` alone, and is never saved.
    Caveat        bears on the guarantee. It is shown, and part of it may be saved in the privacy statement.
    Objection     stops a new run before it trains.

Findings about the data come from exact values. That is the owner's check: whoever holds the data may look at
it before any training. That a run passed it is outside epsilon, like the cleaning that came before.
"""

from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import TYPE_CHECKING, ClassVar

from dptrain.errors import DptrainError
from dptrain.findings.registry import words

if TYPE_CHECKING:
    from dptrain.config.typed_settings import Setting


class Finding:
    """The base of all findings. Each is a frozen dataclass that can be hashed, so it holds no lists."""

    def remedy(self) -> "Setting | None":
        """The setting that most likely settles this, for the closing line of `dptrain check`."""
        return None


class Remark(Finding):
    """Something that the user should know. It is never saved, so it may hold exact facts about the rows."""


class PublicRemark(Finding):
    """Something that follows from public facts alone. Those about the model are saved in summary.json."""


class Detail(Finding):
    """Something that is as it should be, such as how a column is read. Like a remark, it is never saved."""


class Caveat(Finding):
    """A limit on the guarantee.

    Its saved words quote no cell and count no rows. Its fields may do so, since they are for the console.
    """

    voids: ClassVar[bool] = False  # whether the run is marked as not private, with this as the reason


class Fault(Enum):
    """What is wrong, which decides the runs that an objection stops."""

    LOSS = auto()  # a material part of the data would be lost or misread
    PEOPLE = auto()  # people seem to repeat, and dataset.user does not say who they are
    LEAK = auto()  # one unit could decide something that is saved without noise


class Objection(Finding):
    """A reason to stop a new run. Its words name the cause, and the setting that settles it.

    A reader returns it and never asks whether it applies: training/stages/read_data.py decides that.
    """

    fault: ClassVar[Fault]


class Objected(DptrainError):
    """The work cannot go on, and `objection` says why. The message is the objection's words."""

    def __init__(self, objection: Objection) -> None:
        super().__init__(objection)
        self.objection = objection

    def __str__(self) -> str:
        return words(self.objection)


def objections(findings: Iterable[Finding], faults: Collection[Fault]) -> list[Objection]:
    """The objections among `findings` that are about one of these faults."""
    return [finding for finding in findings if isinstance(finding, Objection) and finding.fault in faults]


def raise_objections(findings: Iterable[Finding], faults: Collection[Fault]) -> None:
    """Raise `Objected` for the first of those, if there is any."""
    for objection in objections(findings, faults):
        raise Objected(objection)


def to_show(findings: Iterable[Finding]) -> list[Finding]:
    """The findings that the user hears when the work goes ahead: each of them once, and no objection."""
    return [finding for finding in dict.fromkeys(findings) if not isinstance(finding, Objection | Detail)]
