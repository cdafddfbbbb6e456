"""privacy.account: a file in which the runs on one dataset share a budget. privacy/renyi.py has the argument.

Each cost is entered under the file's lock before anything that it pays for is shown or written, and is never
taken back. The file is replaced whole, so a writer that is killed leaves the old one or the new one.
"""

import json
import secrets
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from dptrain.errors import DptrainError, SettingError, brief
from dptrain.files import writing
from dptrain.privacy.charge import Charge, failure_chance, on_both_sides
from dptrain.privacy.ledger import Release
from dptrain.privacy.renyi import Filter, fixed_runs_epsilon, run_divergences
from dptrain.privacy.sampling import ADD_OR_REMOVE, ZERO_OUT
from dptrain.reports.formatting import shown, shown_below
from dptrain.runs.folder import RunFolder, read_record, refuse_newer, write_record

LOCK_SECONDS = 20.0  # A holder needs the lock for a few milliseconds.
_NEARLY_ALL = 0.85  # of the total; a first run that asks for less is never given the whole account
_RUN = "run"  # the entry for a run's preprocessing, training and test metrics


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

    def has_room_for(self, entry: Entry) -> bool:
        """Whether the filter admits one more entry."""
        failure = entry.failure + sum(each.failure for each in self.entries)
        return self.sole_run is None and self.filter.admits(self.cost + entry.cost, failure)

    def balance(self) -> dict[str, Any]:
        """The total, what each run has taken of it, and what is left, as JSON values.

        `spent` is an epsilon for runs that were all settled beforehand. What holds for any others is `total`.
        """
        runs: dict[str, dict[str, Any]] = {}
        for entry in self.entries:
            run = runs.setdefault(entry.run, {"folder": entry.folder, "scope": entry.scope, "share": 0.0})
            run["share"] = 1.0 if self.sole_run else run["share"] + entry.cost / self.filter.cap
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


class Intent(NamedTuple):
    """The whole of what a run means to spend, as far as that is known, with its own guarantee."""

    charges: Sequence[Charge]
    epsilon: float
    delta: float


@dataclass(frozen=True)
class Terms:
    """What a run's settings say about its account, and about its guarantee."""

    path: Path
    total: float | None
    delta: float
    unit: str
    unit_identity: str
    scope: str
    adjacency: str


class Account:
    """A run's dealings with its account. This base class is for a run that has none."""

    def release(
        self, name: str, key: str, drawn: Release, suits: Callable[[Release], bool], intent: Intent
    ) -> Release:
        """A release with this key that was paid for already and `suits`, or else `drawn`, which is paid for.

        `drawn` must not have been shown to anyone, since it costs nothing if it is not the one returned.
        """
        return drawn

    def reserve(self, intent: Intent) -> None:
        """Pay for the run, less the releases that were paid for already. A resumed run pays only any rise."""

    def finish(self) -> None:
        """Note that the run has used what it reserved, so that no copy of it can use that again."""

    def summary(self) -> dict[str, float] | None:
        """The account's total and delta."""
        return None


class FileAccount(Account):
    """Opening it checks the file, and gives the run the name under which it pays."""

    def __init__(self, terms: Terms, folder: RunFolder) -> None:
        self._terms, self._folder = terms, folder
        self._place = str(folder.path.resolve())
        name = _name_in(folder)
        self._starts = read_record(folder.account).get("starts", 0) if name else 0
        with self._opened() as book:
            entries = [entry for entry in book.entries if entry.run == name]
            if folder.ledger.exists() and not entries:
                raise DptrainError(
                    f"{terms.path} is missing, or is not the account that this run has paid into. If it has "
                    "moved, give privacy.account=NEW after RUN"
                )
            # A copy that is resumed is one more run, if the original is still in its place, has been
            # resumed since, or has finished.
            places = {entry.folder for entry in entries} - {self._place}
            went_on = any(entry.finished or entry.starts > self._starts for entry in entries)
            copied = went_on or any(_name_in(RunFolder(place)) == name for place in places)
            self._total = {"total": book.total, "delta": book.delta}
        self._name = secrets.token_hex(8) if name is None or copied else name
        self._named = self._name == name
        if not self._named and not folder.ledger.exists():
            self._save_name()

    def release(
        self, name: str, key: str, drawn: Release, suits: Callable[[Release], bool], intent: Intent
    ) -> Release:
        """A release with this key that was paid for already and `suits`, or else `drawn`, now paid for."""
        run_divergences(intent.charges)  # which is remembered, and so need not be computed under the lock
        with self._opened() as book:
            for entry in book.entries:
                if (entry.part, entry.key) != (name, key):
                    continue
                # A unit that was on the training side then may be on the test side now.
                saved = Release(entry.value, on_both_sides(Charge(**charge) for charge in entry.charges))
                if suits(saved):
                    if not any(each.run == self._name for each in book.entries):
                        self._admit(book, self._entry(book, _RUN, intent.charges), intent)
                        self._write(book, self._entry(book, _RUN, []))
                    return saved
            entry = self._entry(book, name, drawn.charges, key, drawn.value)
            self._admit(book, self._entry(book, name, intent.charges), intent)
            self._admit(book, entry, intent)
            self._write(book, entry)
        return drawn

    def reserve(self, intent: Intent) -> None:
        """Pay for the run, less the releases that were paid for already. A resumed run pays only any rise."""
        run_divergences(intent.charges)
        self._starts += 1
        # The folder is written first, so that a kill between the two writes does not make it look a copy.
        if self._named:
            self._save_name()
        with self._opened() as book:
            entry = replace(self._entry(book, _RUN, intent.charges), starts=self._starts)
            for paid in self._reservations(book):
                book.entries.remove(paid)
                if entry.cost <= paid.cost * (1 + 1e-9) and entry.failure <= paid.failure:
                    entry.charges, entry.cost = paid.charges, paid.cost
                entry.cost, entry.failure = max(entry.cost, paid.cost), max(entry.failure, paid.failure)
            # A first run was chosen from no result, so its own guarantee holds as it stands.
            first = book.sole_run == self._name or not (book.entries or book.has_room_for(entry))
            if (
                first
                and _NEARLY_ALL * book.total <= intent.epsilon <= book.total
                and intent.delta <= book.delta
            ):
                book.sole_run = self._name
            else:
                self._admit(book, entry, intent)
            self._write(book, entry)
        if not self._named:
            self._save_name()

    def finish(self) -> None:
        """Note that the run has used what it reserved. An account that is lost does not spoil the run."""
        with suppress(DptrainError), self._opened() as book:
            for paid in self._reservations(book):
                book.entries.remove(paid)
                self._write(book, replace(paid, finished=True))
        self._starts = 0  # how often the run was stopped is no longer needed, and would show its timing
        self._save_name()

    def summary(self) -> dict[str, float] | None:
        """The account's total and delta."""
        return self._total

    def _reservations(self, book: Book) -> list[Entry]:
        """This run's entry for its training, in a list that is empty if it has none yet."""
        return [entry for entry in book.entries if (entry.run, entry.part) == (self._name, _RUN)]

    def _save_name(self) -> None:
        write_record(self._folder.account, {"run": self._name, "starts": self._starts})
        self._named = True

    def _entry(
        self, book: Book, part: str, charges: Sequence[Charge], key: str | None = None, value: Any = None
    ) -> Entry:
        terms, lines = self._terms, [charge.as_json() for charge in charges]
        costs = book.filter.cost(charges), failure_chance(charges)
        return Entry(self._name, part, self._place, terms.scope, terms.adjacency, lines, *costs, key, value)

    def _admit(self, book: Book, entry: Entry, intent: Intent) -> None:
        """Refuse the entry, unless the budget has room for it."""
        if book.has_room_for(entry):
            return
        advice = (
            f"one more run can have about privacy.epsilon={shown_below(book.left)}"
            if book.left
            else "none is left"
        )
        if book.filter.admits(book.cost + entry.cost, 0.0) and not book.sole_run:
            advice = "its delta allows no more selections of names, so declare classes, categories and bounds"
        elif book.left and any(charge.candidate is not None for charge in intent.charges):
            advice = (
                "a search costs an account more than one run of its epsilon does, so lower privacy.epsilon"
            )
        elif intent.epsilon > book.left and not book.entries:
            advice += ", since an account counts less tightly than a run does"
        elif intent.epsilon <= book.left:
            advice = "little noise on small batches costs more in an account, so raise train.batch_size"
        raise SettingError(
            f"this run would take {self._terms.path} past its privacy.total of {shown(book.total)}: {advice}"
        )

    def _write(self, book: Book, entry: Entry) -> None:
        for each in book.entries:
            each.folder = self._place if each.run == self._name else each.folder  # the run may have moved
        book.entries.append(entry)
        record = asdict(book)
        write_record(self._terms.path.resolve(), record | {"crc32": _checksum(record)})

    @contextmanager
    def _opened(self) -> Iterator[Book]:
        """The account under its lock. A new one has no file until it has an entry."""
        terms = self._terms
        with _locked(terms.path):
            if terms.path.exists():
                book = _read(terms.path)
            elif terms.total is None:
                raise DptrainError(f"{terms.path} does not exist: privacy.total opens a new account")
            else:
                order = Filter.best(terms.total, terms.delta).order
                book = Book(terms.total, terms.delta, order, terms.unit, terms.unit_identity)
            if terms.total not in (None, book.total):
                raise SettingError(
                    f"{terms.path} was opened with privacy.total={book.total:g}, which cannot change: its "
                    "guarantee needs a total that was fixed before the first run"
                )
            if terms.unit_identity != book.unit_identity:
                raise SettingError(
                    f"{terms.path} is for other units (one {book.unit}) than this run protects, so the two "
                    "have no total: set dataset.user as its runs did"
                )
            yield book


def read_account(path: Path) -> Book:
    """The account in that file. No lock is needed, since the file is only ever replaced whole."""
    if not path.exists():
        raise DptrainError(f"no such account: {path}")
    return _read(path)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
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


def _read(path: Path) -> Book:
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


def _name_in(folder: RunFolder) -> str | None:
    """The name under which the run in that folder pays, if it has one."""
    return read_record(folder.account).get("run") if folder.account.exists() else None


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())
