"""Where a run's costs are entered: its own ledger, and the account that it may share with other runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dptrain.config import Config
from dptrain.errors import DptrainError, SettingError
from dptrain.files import write_whole
from dptrain.objectives.objective import Objective
from dptrain.privacy.charge import Charge
from dptrain.privacy.ledger import Ledger, Release
from dptrain.privacy.plan import Plan
from dptrain.releases.account import Account, FileAccount, SurveyRelease
from dptrain.releases.admission import Intent, terms_of
from dptrain.runs.folder import RunFolder

# The names of the two releases that come before the plan, in the ledger and in the account.
COUNT = "count"
SURVEY = "survey"


@dataclass(frozen=True)
class Spending:
    """A run's folder with its ledger and its account. Of several ranks, only the leader has one.

    `held` are the count and the survey while they are in memory alone. They cost nothing if the run stops
    then, and `reserve` pays for them before anything that depends on them is shown or written.
    """

    folder: RunFolder
    account: Account
    ledger: Ledger
    held: list[SurveyRelease] = field(default_factory=list)

    @staticmethod
    @contextmanager
    def opened(config: Config, objective: Objective, folder: RunFolder) -> Iterator["Spending"]:
        """Check the account's file, if the run has one, and read the ledger. Nothing is spent."""
        terms = terms_of(config, objective)
        account = Account() if terms is None else FileAccount(terms, folder)
        try:
            yield Spending(folder, account, Ledger(folder.ledger))
        finally:
            account.let_others_survey()

    @property
    def charges(self) -> list[Charge]:
        """What the ledger has, and what is held."""
        return self.ledger.charges + [charge for held in self.held for charge in held.release.charges]

    def survey_charges(self) -> tuple[Charge, ...]:
        """What the count and the survey cost the run, be they its own or reused, and paid for or held."""
        releases = [self.ledger.releases[name] for name in (COUNT, SURVEY) if name in self.ledger.releases]
        releases += [held.release for held in self.held]
        return tuple(charge for release in releases for charge in release.charges)

    def reserve(self, plan: Plan, coming: Sequence[Charge]) -> None:
        """Pay for what is held, what the ledger has and what is `coming`; or refuse the run at no cost."""
        charges = self.charges
        for charge in self.survey_charges():  # These have entries of their own in the account.
            charges.remove(charge)
        drawn = [held for held in self.held if not held.reused]
        self.account.reserve(Intent([*charges, *coming], plan.budget, plan.delta), drawn)
        for name, key, (answer, cost), _ in self.held:
            self.ledger.release(name, Release({"asked": key, "answer": answer}, cost))
        self.held.clear()
        self.account.let_others_survey()

    def finish(self) -> None:
        """Merge the ledger's lines, which show when the run was stopped, and close the account's entry."""
        write_whole(self.folder.ledger, self.ledger.merged_text())
        self.account.finish()


@contextmanager
def spending_named(folder: RunFolder | None) -> Iterator[None]:
    """Adds to a refusal that this attempt has spent something, if it has."""
    if folder is None:
        yield
        return
    size_before = _size(folder.ledger)
    try:
        yield
    except DptrainError as error:
        if _size(folder.ledger) == size_before:
            raise
        gap = " " if "\n" in str(error) else "\n"  # A refusal has two lines at most.
        kind = SettingError if isinstance(error, SettingError) else DptrainError
        raise kind(f"{error}{gap}The attempt is charged in {folder.ledger}.") from error


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
