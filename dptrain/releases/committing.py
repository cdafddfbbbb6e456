"""Committing a run to its plan: all that is released and paid for before the first step.

`commit` rehearses the survey, and then makes the plan and the encoding. It holds the noised count, answers
and statistics in memory. Once the model has passed its checks, `pay_for_run` pays for them, and only then
writes them. So a run that stops has spent nothing, unless the noise itself is what stopped it.
"""

from dataclasses import replace
from pathlib import Path

from dptrain.config import Config
from dptrain.config.parsed import ParsedSettings
from dptrain.data.encoding import Encoding
from dptrain.data.survey import Answers, Unsurveyed
from dptrain.errors import DptrainError
from dptrain.objectives.objective import Objective
from dptrain.privacy.charge import Charge
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.search_plan import RUN_SHARE
from dptrain.privacy.statistics import Statistics
from dptrain.releases import planning
from dptrain.releases.final_releases import TEST_METRICS, has_ended, unpaid_test_charges
from dptrain.releases.fitting import encoding_under
from dptrain.releases.rehearsal import rehearse
from dptrain.releases.spending import Spending
from dptrain.releases.survey_release import PublicSurveyor, Surveyor, intent_of
from dptrain.runs.commitment import SEARCH, Commitment, check_unchanged, read_commitment
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.starting_point import StartingPoint


def commit(
    settings: ParsedSettings, objective: Objective, data: Unsurveyed, start: StartingPoint, spending: Spending
) -> Commitment:
    """The folder's commitment, or else a new one, of which only the survey is charged so far."""
    config = settings.config
    folder = spending.folder
    ledger = spending.ledger
    if SEARCH in ledger.releases and TEST_METRICS not in ledger.releases:
        raise DptrainError(
            f"{folder.path} holds a search that was stopped. Its runs were secret and are gone, so it cannot "
            "be resumed, and it stays charged"
        )
    if folder.plan.exists():
        return _saved_commitment(settings, data, start, spending)
    if ledger.steps:
        raise DptrainError(f"{folder.plan} is missing, so the run's budget is no longer known")

    refuse_data_inside(folder, config)
    planning.check_parts(config)
    draft, answers = surveyed_draft(config, data, start, spending)
    statistics_share = planning.statistics_share(config, data.needs_statistics, start)
    plan = planning.whole_plan(config, objective, draft, statistics_share, data.test_side)
    if ledger.charges and plan.epsilon(spending.charges + plan.opening_charges()) > plan.budget:
        raise DptrainError(f"{folder.path} lost its preprocessing, and its budget cannot pay for that twice")
    return Commitment(plan, fitted_encoding(config, data, answers, start, plan, spending), start.origin)


def last_affordable_step(commitment: Commitment, spending: Spending) -> int:
    """The step at which the run must stop. It is before the plan's last if a resume has cost extra."""
    ledger = spending.ledger
    if has_ended(ledger):
        return ledger.steps
    plan = commitment.plan
    other_charges = spending.charges + _unpaid_opening_charges(commitment) + unpaid_test_charges(plan, ledger)
    return plan.stop_within_budget(other_charges, ledger.steps)


def pay_for_run(
    settings: ParsedSettings, commitment: Commitment, start: int, stop: int, spending: Spending
) -> list[Charge]:
    """Reserve all that is to come up to step `stop`, and save a new commitment. Returns all the charges."""
    plan = commitment.plan
    ledger = spending.ledger
    coming = (
        _unpaid_opening_charges(commitment) + plan.charges(start, stop) + unpaid_test_charges(plan, ledger)
    )
    if coming:
        spending.reserve(plan, coming)
    all_charges = ledger.charges + coming
    if not commitment.saved:
        # The preprocessing's statistics and the calibration are charged before the former are written.
        ledger.charge(0, plan.opening_charges())
        ledger.begin_segment()
        commitment.write(settings.plain, spending.folder)
    return all_charges


def surveyed_draft(
    config: Config, data: Unsurveyed, start: StartingPoint, spending: Spending, mean_runs: float | None = None
) -> tuple[Plan, Answers]:
    """The draft plan for the number of units, and the survey's answers, which `spending` then holds.

    `mean_runs` is given for a search.
    """
    surveyor: Surveyor | PublicSurveyor
    if config.covers_folder:
        if not spending.ledger.charges:
            spending.account.refuse_without_room(intent_of(config, planning.budget(config), mean_runs))
        surveyor = Surveyor(config, data, spending, planning.budget(config))
    else:
        surveyor = PublicSurveyor(config, data)
    draft = planning.draft_plan(config, surveyor.size())
    share = RUN_SHARE if mean_runs else 1.0
    if config.covers_folder or (config.adds_noise and data.needs_statistics):
        rehearse(config, data, start, draft.size, share)

    answers = surveyor.answers(
        draft.size, lambda: share * planning.epsilon_aimed_at(config, draft), draft.delta
    )
    return replace(draft, survey=spending.survey_charges()), answers


def fitted_encoding(
    config: Config, data: Unsurveyed, answers: Answers, start: StartingPoint, plan: Plan, spending: Spending
) -> Encoding:
    """The run's encoding. Nothing is charged yet, unless the noise ends in a refusal.

    The rehearsal makes that rare. It cannot be free, since a user could then draw the noise again and again.
    """
    charges: list[Charge] = []
    try:
        data.under(answers)
        statistics = None
        for charge in plan.statistics_charges():
            charges.append(charge)
            key = new_key(
                config.privacy.insecure_seed, f"statistics {spending.ledger.segment + len(spending.held)}"
            )
            statistics = Statistics(charge.multiplier, Keystream(key, "statistics"), charge.failure)
        return encoding_under(data, answers, start, statistics)
    except DptrainError:
        if config.adds_noise and (charges or any(not held.reused for held in spending.held)):
            spending.reserve(plan, charges)
            spending.ledger.charge(0, charges)
        raise


def refuse_data_inside(folder: RunFolder, config: Config) -> None:
    """Refuse a run folder that holds the data, and that would then say that it may be handed over."""
    if not config.covers_folder:
        return
    for key, place in (("path", config.dataset.path), ("test_path", config.dataset.test_path)):
        if place is not None and Path(place).resolve().is_relative_to(folder.path.resolve()):
            raise DptrainError(
                f"dataset.{key} is inside the run folder, every file of which is to be private: choose "
                "another hydra.run.dir"
            )


def _saved_commitment(
    settings: ParsedSettings, data: Unsurveyed, start: StartingPoint, spending: Spending
) -> Commitment:
    config = settings.config
    folder = spending.folder
    if spending.ledger.segment == 0:  # The ledger's first line is written before the plan is.
        raise DptrainError(f"{folder.ledger} is missing or empty, so what the run has spent is not known")
    if config.covers_folder:  # A noised size cannot be held against the data.
        size = read_record(folder.plan)["size"]
    else:
        size = PublicSurveyor(config, data).size()
    check_unchanged(folder, settings.plain, size, start.origin)
    draft = planning.draft_plan(config, size, folder.batches)
    return read_commitment(folder, replace(draft, survey=spending.survey_charges()))


def _unpaid_opening_charges(commitment: Commitment) -> list[Charge]:
    return [] if commitment.saved else commitment.plan.opening_charges()
