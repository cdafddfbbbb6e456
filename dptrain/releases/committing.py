"""Committing a run to its plan: all that is released and paid for before the first step."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dptrain.config import Config
from dptrain.config.loading import Settings
from dptrain.data.caveats import Objection
from dptrain.data.encoding import Encoding
from dptrain.data.survey import Answers, Unsurveyed, to_save
from dptrain.errors import DptrainError, SettingError
from dptrain.findings import Fault, raise_objections
from dptrain.objectives.objective import Objective
from dptrain.privacy.charge import Charge
from dptrain.privacy.count import DEFAULT_DELTA
from dptrain.privacy.ledger import Ledger
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.search_plan import RUN_SHARE
from dptrain.privacy.statistics import Statistics
from dptrain.releases.account import Account, FileAccount, Intent, Terms
from dptrain.releases.final_releases import TEST_METRICS
from dptrain.releases.survey_release import PublicSurveyor, Surveyor, intent_of, survey_charges
from dptrain.runs.commitment import SEARCH, Commitment, adjacency_of, check_unchanged, read_commitment
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.starting_point import StartingPoint
from dptrain.training import planning


def commit(
    settings: Settings,
    config: Config,
    source: Unsurveyed,
    start: StartingPoint,
    folder: RunFolder,
    ledger: Ledger,
    account: Account,
) -> Commitment:
    """The folder's commitment if it has one, or else a new one, of which only a survey is charged so far."""
    if SEARCH in ledger.releases and TEST_METRICS not in ledger.releases:
        raise DptrainError(
            f"{folder.path} holds a search that was stopped. Its runs were secret and are gone, so it cannot "
            "be resumed, and it stays charged"
        )
    if folder.plan.exists():
        if ledger.segment == 0:  # its first line is written before the plan
            raise DptrainError(f"{ledger.path} is missing or empty, so what the run has spent is not known")
        # A noised size cannot be held against the data.
        size = (
            read_record(folder.plan)["size"]
            if config.covers_folder
            else PublicSurveyor(config, source).size()
        )
        check_unchanged(folder, settings, size, start.origin)
        draft = planning.draft_plan(config, size, folder.batches)
        return read_commitment(folder, replace(draft, survey=survey_charges(ledger)))
    if ledger.steps:
        raise DptrainError(f"{folder.plan} is missing, so the run's budget is no longer known")

    refuse_data_inside(folder, config)
    planning.check_parts(config)
    draft, answers = surveyed_draft(config, source, ledger, account)
    plan = planning.whole_plan(
        config, draft, planning.statistics_share(config, source, start), source.test_side
    )
    if ledger.charges and plan.epsilon(ledger.charges + plan.opening_charges()) > plan.budget:
        raise DptrainError(f"{folder.path} lost its preprocessing, and its budget cannot pay for that twice")
    return Commitment(plan, encoding_of(config, source, answers, start, plan, ledger, account), start.origin)


def surveyed_draft(
    config: Config, source: Unsurveyed, ledger: Ledger, account: Account, mean_runs: float | None = None
) -> tuple[Plan, Answers]:
    """The draft plan for the number of units, and the survey's answers. Any noise on them is charged.

    `mean_runs` is given for a search.
    """
    surveyor: Surveyor | PublicSurveyor = PublicSurveyor(config, source)
    if config.covers_folder:
        surveyor = Surveyor(
            config, source, ledger, account, intent_of(config, planning.budget(config), mean_runs)
        )
    run_share = RUN_SHARE if mean_runs else 1.0
    draft = planning.draft_plan(config, surveyor.size())
    answers = surveyor.answers(
        draft.size, lambda: run_share * planning.epsilon_aimed_at(config, draft), draft.delta
    )
    return replace(draft, survey=survey_charges(ledger)), answers


def refuse_data_inside(folder: RunFolder, config: Config) -> None:
    """Refuse a run folder that holds the data, and that would then say that it may be handed over."""
    for key in ("path", "test_path"):
        place = getattr(config.dataset, key)
        if place is not None and Path(place).resolve().is_relative_to(folder.path.resolve()):
            message = (
                f"dataset.{key} is inside the run folder, every file of which is to be private: choose "
                "another hydra.run.dir"
            )
            raise_objections([Objection(Fault.LEAK, message)], planning.stopping_faults(config))


def encoding_of(
    config: Config,
    unsurveyed: Unsurveyed,
    answers: Answers,
    start: StartingPoint,
    plan: Plan,
    ledger: Ledger,
    account: Account,
) -> Encoding:
    """The run's encoding. Its noised statistics are not charged yet, unless they end in a refusal."""
    source = unsurveyed.under(answers)
    if start.encoding is not None:  # the weights mean nothing under other scales and categories
        encoding = source.reuse(start.encoding)
    elif plan.statistics_multiplier is None:
        encoding = source.fit(None)
    else:
        (charge,), key = (
            plan.statistics_charges(),
            new_key(config.privacy.insecure_seed, f"statistics {ledger.segment}"),
        )
        try:
            encoding = source.fit(Statistics(charge.multiplier, Keystream(key, "statistics"), charge.failure))
        except DptrainError:  # that it failed is itself an answer from the noised statistics
            reserve(account, ledger, plan, [charge])
            ledger.charge(0, [charge])
            raise
    # Through JSON, so that this run encodes its rows exactly as a resumed one and `predict` will.
    encoding = replace(encoding, survey=to_save(answers), calibration=None)
    return Encoding.from_json(json.loads(json.dumps(encoding.as_json())))


@contextmanager
def spending_named(folder: RunFolder | None) -> Iterator[None]:
    """Adds to a refusal that this attempt has spent something, if it has."""
    before = folder is not None and folder.ledger.exists() and folder.ledger.stat().st_size
    try:
        yield
    except DptrainError as error:
        if folder is None or not folder.ledger.exists() or folder.ledger.stat().st_size == before:
            raise
        gap = " " if "\n" in str(error) else "\n"
        raise type(error)(f"{error}{gap}The attempt is charged in {folder.ledger}.") from error


def opened_account(config: Config, objective: Objective, folder: RunFolder) -> Account:
    """The run's account, once its file has passed every check; or the one that stands for none."""
    privacy = config.privacy
    if privacy.account is None:
        return Account()
    if not config.adds_noise or privacy.insecure_seed is not None or privacy.insecure_logs:
        raise SettingError(
            "no privacy.account can cover a run that has no noise, or has an insecure_ setting"
        )
    terms = Terms(
        Path(privacy.account),
        privacy.total,
        privacy.delta or DEFAULT_DELTA,
        objective.unit(config.dataset),
        repr(objective.unit_identity(config.dataset)),
        privacy.scope,
        adjacency_of(config),
    )
    return FileAccount(terms, folder)


def reserve(account: Account, ledger: Ledger, plan: Plan, coming: Sequence[Charge]) -> None:
    """Have the account pay for what the ledger holds and for what is `coming`, or refuse the run."""
    charges = ledger.charges
    for charge in survey_charges(ledger):  # these have entries of their own
        charges.remove(charge)
    account.reserve(Intent([*charges, *coming], plan.budget, plan.delta))
