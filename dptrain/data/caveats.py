"""Notes about the data that are more than remarks: caveats on the guarantee, and objections to a run.

They come from exact values. That is the owner's check: whoever holds the data may look at it before any
training. That a run passed it is outside epsilon, like the cleaning that came before.
"""

from dptrain import findings
from dptrain.findings import Fault


class Caveat(str, findings.Caveat):
    """A note that a reader adds to its others. The console shows all of it, and the run saves `saved`.

    `saved` must quote no cell and count no rows: that goes into `detail`, which only the console gets.
    With `voids`, the run is marked as not private, and `saved` is the reason.
    """

    saved: str
    voids: bool  # type: ignore[misc]

    def __new__(cls, saved: str, detail: str = "", voids: bool = False) -> "Caveat":
        """`saved` is a clause or sentences without the last full stop, as any note is."""
        note = super().__new__(cls, f"{detail}: {saved}" if detail else saved)
        note.saved, note.voids = saved, voids
        return note


class Objection(str, findings.Objection):
    """A reason to stop a new run before it trains. Its text names the cause, and the setting that settles it.

    A reader adds it to its notes, and never asks whether it applies.
    """

    fault: Fault  # type: ignore[misc]

    def __new__(cls, fault: Fault, message: str) -> "Objection":
        """`message` has one or two lines."""
        objection = super().__new__(cls, message)
        objection.fault = fault
        return objection


def people_question(evidence: str, setting: object) -> Objection:
    """The question of who is a person. `setting` is the value of dataset.user that `evidence` points to."""
    return Objection(
        Fault.PEOPLE,
        f"{evidence}, and a person with several rows is less protected than epsilon says.\n"
        f"Set dataset.user={setting} to protect each person with all their rows, or dataset.user=row if each "
        "row is a different person.",
    )
