"""privacy.account: a file in which the runs on one dataset share a budget. privacy/renyi.py has the argument.

Each cost is entered under the file's lock before anything that it pays for is shown or written, and is never
taken back.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from dptrain.errors import DptrainError, SettingError
from dptrain.privacy.charge import Charge, failure_chance, on_both_sides
from dptrain.privacy.ledger import Release
from dptrain.privacy.renyi import Filter, run_divergences
from dptrain.releases.account_file import Book, Entry, locked, read_account, write_account
from dptrain.reports.formatting import shown, shown_below
from dptrain.runs.folder import RunFolder, read_record, write_record

_NEARLY_ALL = 0.85  # of the total; a first run that asks for less is never given the whole account
_RUN = "run"  # the entry for a run's preprocessing, training and test metrics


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
        self._terms = terms
        self._folder = folder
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
        run_divergences(intent.charges)  # It is cached, and so need not be computed under the lock.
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
                    entry.charges = paid.charges
                    entry.cost = paid.cost
                entry.cost = max(entry.cost, paid.cost)
                entry.failure = max(entry.failure, paid.failure)
            # A first run was chosen from no result, so its own guarantee holds as it stands.
            first_and_too_large = not book.entries and not book.has_room_for(entry)
            may_be_sole = book.sole_run == self._name or first_and_too_large
            takes_nearly_all = _NEARLY_ALL * book.total <= intent.epsilon <= book.total
            if may_be_sole and takes_nearly_all and intent.delta <= book.delta:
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
        self._starts = 0  # How often the run was stopped is no longer needed, and would show its timing.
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
        return Entry(
            run=self._name,
            part=part,
            folder=self._place,
            scope=self._terms.scope,
            adjacency=self._terms.adjacency,
            charges=[charge.as_json() for charge in charges],
            cost=book.filter.cost(charges),
            failure=failure_chance(charges),
            key=key,
            value=value,
        )

    def _admit(self, book: Book, entry: Entry, intent: Intent) -> None:
        """Refuse the entry, unless the budget has room for it."""
        if book.has_room_for(entry):
            return
        advice = "none is left"
        if book.left:
            advice = f"one more run can have about privacy.epsilon={shown_below(book.left)}"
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
            if each.run == self._name:
                each.folder = self._place  # The run may have moved.
        book.entries.append(entry)
        write_account(self._terms.path, book)

    @contextmanager
    def _opened(self) -> Iterator[Book]:
        """The account under its lock. A new one has no file until it has an entry."""
        terms = self._terms
        with locked(terms.path):
            if terms.path.exists():
                book = read_account(terms.path)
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


def _name_in(folder: RunFolder) -> str | None:
    """The name under which the run in that folder pays, if it has one."""
    return read_record(folder.account).get("run") if folder.account.exists() else None
