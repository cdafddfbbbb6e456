"""Notes about the data that bear on the guarantee, and so belong in the statement too."""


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
