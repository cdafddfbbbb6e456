"""Whether an account admits a run: its terms must be the run's, and its budget must have room."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dptrain.config import Config
from dptrain.errors import DptrainError, SettingError
from dptrain.objectives.objective import Objective
from dptrain.privacy.charge import Charge, failure_chance
from dptrain.privacy.count import DEFAULT_DELTA
from dptrain.privacy.plan import Plan
from dptrain.privacy.renyi import Filter
from dptrain.releases.account_file import Book, read_account
from dptrain.reports.formatting import shown, shown_below
from dptrain.runs.commitment import adjacency_of

_NEARLY_ALL = 0.85  # of the total; a first run that asks for less is never given the whole account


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


def terms_of(config: Config, objective: Objective) -> Terms | None:
    """The terms of the run's privacy.account, or None if it has none."""
    privacy = config.privacy
    if privacy.account is None:
        return None
    if not config.adds_noise or privacy.insecure_seed is not None or privacy.insecure_logs:
        raise SettingError(
            "no privacy.account can cover a run that has no noise, or has an insecure_ setting"
        )
    return Terms(
        path=Path(privacy.account),
        total=privacy.total,
        delta=privacy.delta or DEFAULT_DELTA,
        unit=objective.unit(config.dataset),
        unit_identity=repr(objective.unit_identity(config.dataset)),
        scope=privacy.scope,
        adjacency=adjacency_of(config),
    )


def book_under(terms: Terms) -> Book:
    """The account's contents, which must have these terms. A new one has no file until it has an entry."""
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
    return book


def takes_nearly_all(book: Book, intent: Intent) -> bool:
    """Whether a first run may be given the whole account, where the filter has no room for it."""
    return _NEARLY_ALL * book.total <= intent.epsilon <= book.total and intent.delta <= book.delta


def refuse_without_room(book: Book, path: Path, cost: float, failure: float, intent: Intent) -> None:
    """Refuse a run that would add this `cost` and this chance of `failure`, unless the budget has room."""
    if book.has_room_for(cost, failure):
        return
    advice = "none is left"
    if book.left:
        advice = f"one more run can have about privacy.epsilon={shown_below(book.left)}"
    if book.filter.admits(book.cost + cost, 0.0) and not book.sole_run:
        advice = "its delta allows no more selections of names, so declare classes, categories and bounds"
    elif book.left and any(charge.candidate is not None for charge in intent.charges):
        advice = "a search costs an account more than one run of its epsilon does, so lower privacy.epsilon"
    elif intent.epsilon > book.left and not book.entries:
        advice += ", since an account counts less tightly than a run does"
    elif intent.epsilon <= book.left:
        advice = "little noise on small batches costs more in an account, so raise train.batch_size"
    raise SettingError(f"this run would take {path} past its privacy.total of {shown(book.total)}: {advice}")


def refuse_intent_without_room(book: Book, path: Path, intent: Intent) -> None:
    """As `refuse_without_room`, for all that the intent would cost."""
    refuse_without_room(book, path, book.filter.cost(intent.charges), failure_chance(intent.charges), intent)


def refuse_plan_without_room(book: Book, path: Path, plan: Plan) -> None:
    """For `dptrain check`: refuse a plan as the account would. Any survey that it has is taken as reused."""
    charges = plan.all_charges()
    if any(entry.key is not None for entry in book.entries):
        for charge in plan.survey:
            charges.remove(charge)
    intent = Intent(charges, plan.budget, plan.delta)
    may_be_sole = not book.entries and not plan.survey and takes_nearly_all(book, intent)
    if not may_be_sole:
        refuse_intent_without_room(book, path, intent)
