"""Where a run's costs are entered: its own ledger, and the account that it may share with other runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dptrain.config import Config
from dptrain.errors import DptrainError, SettingError
from dptrain.files import write_whole
from dptrain.objectives.objective import Objective
from dptrain.privacy.charge import Charge
from dptrain.privacy.count import DEFAULT_DELTA
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.plan import Plan
from dptrain.releases.account import Account, FileAccount, Intent, Terms
from dptrain.releases.survey_release import survey_charges
from dptrain.runs.commitment import adjacency_of
from dptrain.runs.folder import RunFolder


@dataclass(frozen=True)
class Spending:
    """A run's folder with its ledger and its account. Of several ranks, only the leader has one."""

    folder: RunFolder
    account: Account
    ledger: Ledger

    @staticmethod
    def open(config: Config, objective: Objective, folder: RunFolder) -> "Spending":
        """Check the account's file, if the run has one, and read the ledger. Nothing is spent."""
        return Spending(folder, _opened_account(config, objective, folder), Ledger(folder.ledger))

    def reserve(self, plan: Plan, coming: Sequence[Charge]) -> None:
        """Have the account pay for what the ledger holds and for what is `coming`, or refuse the run."""
        charges = self.ledger.charges
        for charge in survey_charges(self.ledger):  # These have entries of their own in the account.
            charges.remove(charge)
        self.account.reserve(Intent([*charges, *coming], plan.budget, plan.delta))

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
    size_before = _ledger_size(folder)
    try:
        yield
    except DptrainError as error:
        if _ledger_size(folder) == size_before:
            raise
        gap = " " if "\n" in str(error) else "\n"  # A refusal has two lines at most.
        kind = SettingError if isinstance(error, SettingError) else DptrainError
        raise kind(f"{error}{gap}The attempt is charged in {folder.ledger}.") from error


def _ledger_size(folder: RunFolder) -> int:
    return folder.ledger.stat().st_size if folder.ledger.exists() else 0


def _opened_account(config: Config, objective: Objective, folder: RunFolder) -> Account:
    privacy = config.privacy
    if privacy.account is None:
        return Account()
    if not config.adds_noise or privacy.insecure_seed is not None or privacy.insecure_logs:
        raise SettingError(
            "no privacy.account can cover a run that has no noise, or has an insecure_ setting"
        )
    terms = Terms(
        path=Path(privacy.account),
        total=privacy.total,
        delta=privacy.delta or DEFAULT_DELTA,
        unit=objective.unit(config.dataset),
        unit_identity=repr(objective.unit_identity(config.dataset)),
        scope=privacy.scope,
        adjacency=adjacency_of(config),
    )
    return FileAccount(terms, folder)
