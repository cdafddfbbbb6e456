"""What a run learns of its data before it has a plan: the number of units, and the survey's answers.

Unless these facts are public, each gets noise. It is held in memory while the run makes its last checks, and
is entered in the account and then in the ledger before anything that depends on it is shown or written. A
resumed run reads them from the ledger, and a later run on the same account takes them from there.
"""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from dp_accounting import get_sigma_gaussian

from dptrain.config import Config
from dptrain.data.encoding import SPLIT
from dptrain.data.survey import CLASSES, SIZE, Answers, Unsurveyed
from dptrain.errors import DptrainError
from dptrain.privacy.accounting import spent
from dptrain.privacy.charge import Charge
from dptrain.privacy.count import DEFAULT_DELTA, noised_count, survey_charge
from dptrain.privacy.least_noise import calibrate_multiplier
from dptrain.privacy.ledger import Release
from dptrain.privacy.randomness import Keystream, new_key
from dptrain.privacy.statistics import PublicFacts, Statistics
from dptrain.releases.account import SurveyRelease
from dptrain.releases.admission import Intent
from dptrain.releases.spending import COUNT, SURVEY, Spending

# The dataset's settings that decide which units train, and those that have no say in the survey's answers.
_OF_THE_SPLIT = ("kind", "path", "target", "test_path", "test_share", "user")
_NOT_OF_THE_SURVEY = (
    "size",
    "statistics_share",
    "bins",
    "features",
    "image_size",
    "channels",
    "memory_gb",
    "workers",
)
# These count only where they are set, so that a survey keeps the key that a release without them gave it.
_OF_THE_SURVEY_IF_SET = ("start", "image", "past", "types", "window", "groups")
# A release of another run is reused unless it would take this much of this run's epsilon, or has this many
# times the noise of a new one.
_MOST_FOR_THE_COUNT = 0.25
_MOST_FOR_THE_SURVEY = 0.6
_MOST_NOISE = 4.0
_MARGIN = 0.97  # sampled steps cost an account a little more than one Gaussian release of the same epsilon


class PublicSurveyor:
    """For facts that are public: it answers exactly, and charges nothing."""

    def __init__(self, config: Config, source: Unsurveyed) -> None:
        self._config = config
        self._source = source

    def size(self) -> int:
        """dataset.size, or else the number of training units."""
        return self._config.dataset.size or self._source.units

    def answers(self, size: int, budget: Callable[[], float], delta: float) -> Answers:
        """The answers to the source's questions."""
        return {SIZE: size} | json.loads(json.dumps(self._source.answers(PublicFacts())))


class Surveyor:
    """Makes each noised release once for a run."""

    def __init__(self, config: Config, source: Unsurveyed, spending: Spending, budget: float | None) -> None:
        """`budget` is the run's epsilon, or None if its noise decides that."""
        self._config = config
        self._source = source
        self._spending = spending
        self._budget = budget

    def size(self) -> int:
        """dataset.size, or else the noised number of training units."""
        dataset = self._config.dataset
        epsilon = self._budget or 1.0
        if dataset.size is not None:
            return dataset.size

        def draw(stream: Keystream) -> Release:
            size, charge = noised_count(self._source.units, epsilon, stream)
            return Release(size, [charge])

        def suits(saved: Release) -> bool:
            return saved.charges[0].pure_epsilon <= _MOST_FOR_THE_COUNT * epsilon

        about = [getattr(dataset, key) for key in _OF_THE_SPLIT]
        if dataset.groups and dataset.ids is None:  # Rows in different groups are no copies of each other.
            about.append(dataset.groups)
        return self._once(COUNT, about, draw, suits)

    def answers(self, size: int, budget: Callable[[], float], delta: float) -> Answers:
        """The answers to the source's questions, at a small part of a run's `budget()` and `delta`."""
        source = self._source
        config = self._config
        if not source.questions:
            return {SIZE: size}
        epsilon = budget()
        charge = survey_charge(size, epsilon, delta, source.portions)

        def draw(stream: Keystream) -> Release:
            return Release(source.answers(Statistics(charge.multiplier, stream, charge.failure)), [charge])

        def suits(saved: Release) -> bool:
            if config.dataset.kind == "custom" and config.dataset.target is None:
                return False  # Datasets that were given from Python cannot be told apart.
            failed = CLASSES in saved.value and (saved.value[CLASSES] or {}).get("names") == []
            affordable = spent(saved.charges, delta / 2).epsilon <= _MOST_FOR_THE_SURVEY * epsilon
            precise_enough = saved.charges[0].multiplier <= _MOST_NOISE * charge.multiplier
            return affordable and precise_enough and not failed

        asked = {key: value for key, value in asdict(config.dataset).items() if key not in _NOT_OF_THE_SURVEY}
        for key in _OF_THE_SURVEY_IF_SET:
            if asked[key] is None:
                del asked[key]
        about = [
            asked,
            config.objective["kind"],
            config.objective.get("like"),
            list(source.questions),
            source.layout,
        ]
        return {SIZE: size} | self._once(SURVEY, about, draw, suits)

    def _once(
        self, name: str, about: object, draw: Callable[[Keystream], Release], suits: Callable[[Release], bool]
    ) -> Any:
        """The answer of the release `name`: from the ledger, or from the account, or else from `draw`.

        Args:
            about: All that the answer depends on, other than the rows. Its hash is saved, so its `repr` must
                stay the same from release to release.
            suits: Whether this run can use what an earlier run on the account has drawn.
        """
        key = hashlib.sha256(repr([SPLIT, about]).encode(errors="backslashreplace")).hexdigest()[:16]
        spending = self._spending
        if name not in spending.ledger.releases:
            paid = spending.account.paid_release(name, key, suits)
            release = paid or draw(Keystream(new_key(self._config.privacy.insecure_seed, name), name))
            as_a_resume_reads_it = json.loads(json.dumps(release.value))
            release = release._replace(value=as_a_resume_reads_it)
            spending.held.append(SurveyRelease(name, key, release, reused=paid is not None))
            return release.value
        saved = spending.ledger.releases[name].value
        if saved["asked"] != key:  # It may have read the units that are now on the test side.
            raise DptrainError(
                f"the dataset's settings have changed since its {name} was made: start a new run"
            )
        return saved["answer"]


def intent_of(config: Config, budget: float | None, mean_runs: float | None = None) -> Intent:
    """A stand-in for a run's or a search's cost, by which an account refuses it before it has spent anything.

    `budget` is its epsilon, or None if its noise decides that.
    """
    delta = config.privacy.delta or DEFAULT_DELTA
    if budget is None:
        return Intent([], math.inf, delta)

    def charges(multiplier: float) -> list[Charge]:
        return [
            Charge("gaussian", multiplier, 1.0, 1, candidate=0 if mean_runs else None, mean_runs=mean_runs)
        ]

    multiplier = get_sigma_gaussian(min(budget, 500.0), delta)
    if mean_runs:
        multiplier = calibrate_multiplier(lambda z: spent(charges(z), delta).epsilon, budget, multiplier)
    return Intent(charges(_MARGIN * multiplier), budget, delta)
