"""The file of a privacy.account: its entries, its lock and its checksum.

The file is replaced whole, so a writer that is killed leaves the old one or the new one.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dptrain.errors import DptrainError, brief
from dptrain.files import writing
from dptrain.privacy.charge import Charge
from dptrain.privacy.renyi import Filter, fixed_runs_epsilon
from dptrain.privacy.sampling import ADD_OR_REMOVE, ZERO_OUT
from dptrain.runs.folder import refuse_newer, write_record

LOCK_SECONDS = 20.0  # A holder needs the lock for a few milliseconds.


@dataclass
class Entry:
    """Something that a run has paid for: the run itself, or a release that later runs may reuse."""

    run: str  # the run's random name, which its folder has too
    part: str
    folder: str
    scope: str
    adjacency: str
    charges: list[dict[str, Any]]
    cost: float  # the Renyi divergence at the account's order
    failure: float
    key: str | None = None  # of a release: equal for the runs that would ask the same of the same rows
    value: Any = None
    starts: int = 0  # how often the run itself was started or resumed, which its folder counts too
    finished: bool = False


@dataclass
class Book:
    """The contents of an account's file."""

    total: float
    delta: float
    order: float
    unit: str
    unit_identity: str
    sole_run: str | None = None  # a first run that takes the whole budget by its own, tighter, accounting
    entries: list[Entry] = field(default_factory=list)

    @property
    def filter(self) -> Filter:
        """The rule by which runs are admitted."""
        return Filter(self.total, self.delta, self.order)

    @property
    def cost(self) -> float:
        """The part of the filter's cap that is used."""
        return self.filter.cap if self.sole_run else sum(entry.cost for entry in self.entries)

    @property
    def left(self) -> float:
        """About the largest privacy.epsilon that one more run can have."""
        return self.filter.affordable_epsilon(self.filter.cap - self.cost)

    def has_room_for(self, cost: float, failure: float) -> bool:
        """Whether the filter admits further entries with that cost and that chance of failure."""
        failure += sum(each.failure for each in self.entries)
        return self.sole_run is None and self.filter.admits(self.cost + cost, failure)

    def balance(self) -> dict[str, Any]:
        """The total, what each run has taken of it, and what is left, as JSON values.

        `spent` is an epsilon for runs that were all settled beforehand. What holds for any others is `total`.
        """
        runs: dict[str, dict[str, Any]] = {}
        for entry in self.entries:
            run = runs.setdefault(entry.run, {"folder": entry.folder, "scope": entry.scope, "share": 0.0})
            if self.sole_run:
                run["share"] = 1.0
            else:
                run["share"] += entry.cost / self.filter.cap
        paid = [[Charge(**charge) for charge in entry.charges] for entry in self.entries]
        zero_out = any(entry.adjacency == ZERO_OUT for entry in self.entries)
        return {
            "total": self.total,
            "delta": self.delta,
            "unit": self.unit,
            "adjacency": ZERO_OUT if zero_out else ADD_OR_REMOVE,
            "spent": min(fixed_runs_epsilon(paid, self.delta), self.total),
            "share_spent": sum(run["share"] for run in runs.values()),
            "left": self.left,
            "runs": list(runs.values()),
        }


def read_account(path: Path) -> Book:
    """The account in that file. No lock is needed, since the file is only ever replaced whole."""
    if not path.exists():
        raise DptrainError(f"no such account: {path}")
    try:
        record = dict(json.loads(path.read_bytes()))
        refuse_newer(path, record.pop("format_version"))
        if record.pop("crc32") != _checksum(record):
            raise ValueError("its checksum is wrong")
        entries = [Entry(**entry) for entry in record.pop("entries")]
        return Book(**record, entries=entries)
    except OSError as error:
        raise DptrainError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise DptrainError(
            f"{path} is damaged, or is not an account ({brief(error)}), so what was spent is not known: "
            "restore its latest copy"
        ) from error


def write_account(path: Path, book: Book) -> None:
    """Replace the file. The caller holds its lock."""
    record = asdict(book)
    write_record(path.resolve(), record | {"crc32": _checksum(record)})


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only writer of the account at `path`, which need not exist yet."""
    lock = FileLock(f"{path.resolve()}.lock", timeout=LOCK_SECONDS)
    with writing(path):
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise DptrainError(
                f"{path} is locked: another process has held {lock.lock_file} for {LOCK_SECONDS:g} seconds"
            ) from None
    try:
        yield
    finally:
        lock.release()


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())
