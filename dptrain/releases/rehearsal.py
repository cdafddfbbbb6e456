"""A rehearsal of the survey and the preprocessing, by which a run stops before it draws their noise.

It is part of the owner's check. It reads exact values, and so nothing that it finds may be saved. It fails
wherever the real noise has more than a few chances in a thousand of spoiling a class, a type or a scale.
"""

import json

from dptrain.config import Config
from dptrain.data.encoding import Encoding
from dptrain.data.survey import SIZE, Unsurveyed
from dptrain.privacy.count import selection_failure, survey_charge, whole_budget_multiplier
from dptrain.privacy.statistics import PublicFacts, Rehearsal, Statistics
from dptrain.releases import planning
from dptrain.releases.fitting import encoding_under
from dptrain.runs.starting_point import StartingPoint

_MARGIN = 3.0  # in standard deviations of the noise


def rehearse(
    config: Config, data: Unsurveyed, start: StartingPoint, size: int, share: float = 1.0
) -> Encoding:
    """The encoding that a run gets if the noise goes against it. Any objection to that is raised.

    Args:
        size: What the run's own answers will give as the number of units. The noise that is rehearsed
            follows from the exact number, so that the outcome is the same every time.
        share: The part of the settings' epsilon that the run gets, which is less than all in a search.
    """
    draft = planning.draft_plan(config, config.dataset.size or data.units)
    epsilon = share * planning.epsilon_aimed_at(config, draft)
    if config.covers_folder and data.questions:
        charge = survey_charge(draft.size, epsilon, draft.delta, data.portions)
        answers = data.rehearsed_answers(Rehearsal(charge.multiplier, charge.failure, _MARGIN))
    else:
        answers = data.rehearsed_answers(PublicFacts())

    statistics: Statistics | None = None
    statistics_share = planning.statistics_share(config, data.needs_statistics, start)
    if statistics_share and config.adds_noise:
        multiplier = whole_budget_multiplier(statistics_share * epsilon, draft.delta)
        statistics = Rehearsal(multiplier, selection_failure(draft.delta), _MARGIN)
    elif statistics_share:
        statistics = PublicFacts()
    return encoding_under(data, {SIZE: size} | json.loads(json.dumps(answers)), start, statistics)
