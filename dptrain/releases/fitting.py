"""From the survey's answers to a run's encoding."""

import json
from dataclasses import replace

from dptrain.data.encoding import Encoding
from dptrain.data.survey import Answers, Unsurveyed, to_save
from dptrain.privacy.statistics import Statistics
from dptrain.runs.starting_point import StartingPoint


def encoding_under(
    data: Unsurveyed, answers: Answers, start: StartingPoint, statistics: Statistics | None
) -> Encoding:
    """The encoding of the data as the `answers` have it read, with any scales estimated by `statistics`."""
    source = data.under(answers)
    if start.encoding is None:
        encoding = source.fit(statistics)
    else:  # The starting weights mean nothing under other scales, categories or reading rules.
        encoding = replace(source.reuse(start.encoding), reading=start.encoding.reading)
    encoding = replace(encoding, survey=to_save(answers), calibration=None)
    # It passes through JSON, so that this run encodes its rows exactly as a resumed one and `predict` will.
    return Encoding.from_json(json.loads(json.dumps(encoding.as_json())))
