"""`dptrain tune`: a private search, of which the folder gets the best run alone. See privacy/search.py.

Every run is held in memory, and nothing is shown or written until the last has ended.
"""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dptrain.config.composition import Candidate
from dptrain.config.loading import Settings, flattened, parse
from dptrain.devices import choose_device
from dptrain.distributed.ranks import Ranks
from dptrain.errors import SettingError
from dptrain.gradients.precision import exact_gradients
from dptrain.metrics.noised_estimates import Estimates
from dptrain.models.preparation import prepare_model
from dptrain.observer import Observer
from dptrain.privacy.ledger import Ledger, Release
from dptrain.privacy.plan import Plan, with_calibration, with_statistics
from dptrain.privacy.randomness import Keystream, SecretGenerators, generators_restored, new_key
from dptrain.privacy.search import secret_candidates
from dptrain.privacy.search_plan import RUN_SHARE, calibrated_search, search_charges
from dptrain.releases.committing import (
    encoding_of,
    opened_account,
    refuse_data_inside,
    reserve,
    spending_named,
    surveyed_draft,
)
from dptrain.releases.final_releases import (
    CALIBRATION,
    TEST_METRICS,
    as_release,
    noised_calibration,
    noised_metrics,
    score,
)
from dptrain.reports.formatting import shown
from dptrain.runs.checkpoint import save_checkpoint
from dptrain.runs.commitment import SEARCH, Commitment
from dptrain.runs.folder import RunFolder
from dptrain.runs.starting_point import starting_point
from dptrain.training import planning
from dptrain.training.job import make_setup, make_trainer, run_job
from dptrain.training.trainer import Segment, Trainer

# All the runs share one reading of the data and one budget, which these settings decide.
_SHARED = (
    *("dataset.", "privacy.", "device.kind"),
    *(f"objective.{key}" for key in ("kind", "like", "target", "event")),
    *(f"model.{key}" for key in ("weights", "name", "max_tokens", "image_size")),
)
_MODELS_THAT_READ = {"custom", "timm", "hf_text", "hf_lm"}  # which have a say in how rows become inputs


class _Run(NamedTuple):
    candidate: int
    trainer: Trainer
    calibration: dict[str, Any] | None
    estimates: Estimates


def run_search(
    candidates: Sequence[Candidate], mean_runs: float, folder: RunFolder, observer: Observer
) -> dict[str, Any]:
    """Search, leave the best run in the locked `folder`, and return its summary."""
    _check(candidates)
    with spending_named(folder), generators_restored(), exact_gradients():
        search = _Search(candidates, mean_runs, folder, observer)
        search.charge()
        best = search.save(search.best_run())
    return run_job(best, folder, observer)  # which finds no step left to take, and finishes the folder


class _Search:
    """Making it reads the data, pays for the survey, and calibrates a plan for each candidate."""

    def __init__(
        self, candidates: Sequence[Candidate], mean_runs: float, folder: RunFolder, observer: Observer
    ) -> None:
        self._candidates, self._mean_runs = candidates, mean_runs
        self._folder, self._observer = folder, observer
        self._configs = [parse(each.settings) for each in candidates]
        self._ledger, self._start = Ledger(folder.ledger), starting_point(candidates[0].settings)
        config, objective = self._configs[0], planning.checked_objective(candidates[0].settings)
        self._device = choose_device(config.device.kind, config.device.precision)
        self._seed = config.privacy.insecure_seed
        self._account = opened_account(config, objective, folder)
        source = planning.read_source(config, objective, observer.progress, self._start)
        if source.test_side is None:
            raise SettingError(
                "dptrain tune scores each run on the test side, which dataset.test_share=0 leaves out"
            )

        refuse_data_inside(folder, config)
        epsilon = planning.budget(config) or 0.0
        first, answers = surveyed_draft(config, source, self._ledger, self._account, mean_runs)
        first = with_statistics(
            first, RUN_SHARE * epsilon, planning.statistics_share(config, source, self._start)
        )
        drafts = [
            with_calibration(
                planning.draft_plan(each, first.size),
                RUN_SHARE * epsilon,
                planning.calibration_share(each, first.size),
            )
            for each in self._configs
        ]
        drafts = [
            replace(each, survey=first.survey, statistics_multiplier=first.statistics_multiplier)
            for each in drafts
        ]
        if source.test_side.may_overlap:
            drafts = [planning.with_shared_test_side(each, RUN_SHARE * epsilon) for each in drafts]
        self._plans = calibrated_search(drafts, mean_runs, epsilon)
        self._encoding = encoding_of(
            config, source, answers, self._start, self._plans[0], self._ledger, self._account
        )
        self._rows = source.under(self._encoding.survey).encode(self._encoding)

    def charge(self) -> None:
        """Refuse a candidate that cannot run, and then pay for the preprocessing and the whole search."""
        alike = (
            repr(replace(each, seed=0, optimizer=replace(each.optimizer, lr=0))) for each in self._configs
        )
        for candidate in {settings: at for at, settings in enumerate(alike)}.values():
            self._trainer(candidate, -1)
        plan, charges = self._plans[0], search_charges(self._plans, self._mean_runs)
        reserve(self._account, self._ledger, plan, plan.statistics_charges() + charges)
        self._ledger.charge(0, plan.statistics_charges())
        searched = {"candidates": [each.choices for each in self._candidates], "mean_runs": self._mean_runs}
        self._ledger.release(SEARCH, Release(searched, charges))
        self._observer.planned(_facts(self._plans, self._mean_runs, self._ledger))

    def best_run(self) -> _Run:
        """Make the secret number of runs, and keep the one with the highest noised score."""
        stream = Keystream(new_key(self._seed, "search"), "candidates")
        drawn = secret_candidates(len(self._candidates), self._mean_runs, stream)
        runs = (self._run(candidate, number) for number, candidate in enumerate(drawn))
        return max(runs, key=lambda run: score(run.estimates))

    def save(self, best: _Run) -> Settings:
        """Save it as a run whose steps are all taken and whose metrics are released. Returns its settings."""
        plan, chosen, ledger = self._plans[best.candidate], self._candidates[best.candidate], self._ledger
        ledger.charge(plan.steps, [])  # the search's charge covers these steps, and the two releases
        self._folder.write_settings(chosen.settings)
        outcome = {"chosen": chosen.choices, "run_epsilon": plan.epsilon(plan.all_charges())}
        origin = self._start.origin | {SEARCH: ledger.releases[SEARCH].value | outcome}
        Commitment(plan, self._encoding, origin).write(chosen.settings, self._folder)
        save_checkpoint(self._folder, best.trainer.state(), plan.steps, best.trainer.frozen_weights())
        if best.calibration is not None:
            ledger.release(CALIBRATION, Release({"curves": best.calibration, "ended_early": False}, []))
        ledger.release(TEST_METRICS, as_release(best.estimates, []))
        return chosen.settings

    def _run(self, candidate: int, number: int) -> _Run:
        trainer, plan = self._trainer(candidate, number), self._plans[candidate]
        for _ in range(plan.steps):
            trainer.step()
        key = new_key(self._seed, f"score of run {number}")
        calibration = None if plan.calibration_multiplier is None else noised_calibration(trainer, key)
        if calibration is not None:
            trainer.problem.use_calibration(calibration)
        return _Run(candidate, trainer, calibration, noised_metrics(trainer, key))

    def _trainer(self, candidate: int, number: int) -> Trainer:
        """A new model under the candidate's plan, with keys of its own, and no ledger."""
        config, plan = self._configs[candidate], self._plans[candidate]
        key, noise_key = (
            new_key(self._seed, f"{purpose} of run {number}") for purpose in ("sampling", "noise")
        )
        objective = planning.checked_objective(self._candidates[candidate].settings)
        model = prepare_model(config.model, self._encoding, config.seed, None, self._start.weights).model
        if config.model.kind == "custom":  # its builder may hand the same layers to every run
            model = copy.deepcopy(model)
        setup = make_setup(config, plan, model, self._encoding, *self._rows, self._device)
        with SecretGenerators(Keystream(key, "set-up"), self._device).in_use():
            return make_trainer(
                config, objective, plan, setup, Segment(0, plan.steps, key, noise_key), Ranks()
            )


def _check(candidates: Sequence[Candidate]) -> None:
    """Refuse candidates that could not share their data and their budget."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SettingError("dptrain tune does not run under torchrun")
    flats = [flattened(each.settings) for each in candidates]
    for flat in flats:
        if flat["noise.kind"] == "none" or flat["noise.multiplier"] is not None:
            raise SettingError(
                "dptrain tune sets the noise from privacy.epsilon: leave out noise.multiplier and noise=none"
            )
        if flat["train.shard"]:
            raise SettingError("dptrain tune runs in one process, so it cannot take train.shard=true")
        if flat["privacy.scope"] != "folder":
            raise SettingError(
                "dptrain tune needs privacy.scope=folder, since exact scores would give the search away"
            )
    kinds = {flat["model.kind"] for flat in flats}
    differing = [
        key for flat in flats for key in flat if key.startswith(_SHARED) and flat[key] != flats[0].get(key)
    ]
    for key in [*differing, *["model"] * (len(kinds) > 1 and bool(kinds & _MODELS_THAT_READ))]:
        raise SettingError(
            f"{key.removesuffix('.kind')} cannot be searched here, since all the runs share one reading of "
            "the data and one budget; runs on a privacy.account can differ in it"
        )
    for each in candidates:
        planning.checked_objective(each.settings)
        planning.check_parts(parse(each.settings))


def _facts(plans: Sequence[Plan], mean_runs: float, ledger: Ledger) -> dict[str, str]:
    alone = max(plan.epsilon(plan.all_charges()) for plan in plans)
    return {
        "Search": f"a secret number of runs, {mean_runs:g} on average, among {len(plans)} candidates",
        "Search's privacy": f"epsilon {shown(plans[0].epsilon(ledger.charges))} at delta {plans[0].delta:g} "
        f"in all, where one run alone would have {shown(alone)}",
        "Progress": "none is shown, since the number of runs must stay secret",
    }
