"""The labels of a table of times to an event, as targets."""

from dataclasses import replace

import numpy as np

from dptrain.data.labels import Labels
from dptrain.data.periods import (
    PERIODS,
    SEPARATE,
    SINCE_ENTRY,
    VISITS,
    FollowUpSettings,
    Timing,
    period_targets,
)

LONGEST = 1e24  # a time that float32 holds with room to spare


def timing_of(labels: Labels, settings: FollowUpSettings, competes: bool) -> Timing:
    """The parsed cells. A start that is a date, beside a time that is a number, only orders the rows."""
    events = labels.parsed(lambda text: settings.coding.read(text, competes))[:, 0]
    numbers = labels.vectors().clip(max=LONGEST)
    timing = Timing(events, numbers[:, 0], owners=labels.users)
    if numbers.shape[1] == 1:
        return timing
    if labels.dated == (False, True):
        return replace(timing, order=numbers[:, 1])
    return replace(timing, starts=numbers[:, 1])


def layout_of(timing: Timing, settings: FollowUpSettings) -> str:
    """objective.rows, or else what a person's rows are taken for."""
    if settings.rows is not None:
        return settings.rows
    return SEPARATE if timing.starts is None else PERIODS


def timed_targets(labels: Labels, settings: FollowUpSettings, competes: bool) -> np.ndarray:
    """Each row's target, as outcomes.py describes it. Its width follows from settings and the survey."""
    timing = timing_of(labels, settings, competes)
    layout = layout_of(timing, settings)
    if layout == SEPARATE and timing.starts is None:
        if not labels.repeated:
            return np.stack([timing.events, np.where(timing.usable(layout), timing.times, np.nan)], axis=1)
        layout = VISITS
        if timing.owners is not None:  # the rows of a person whose times differ stay apart
            apart = -1 - np.arange(len(timing.times))
            timing = replace(timing, owners=np.where(timing.repeats_its_time(), timing.owners, apart))
    return period_targets(timing, layout, since_entry=settings.since == SINCE_ENTRY or any(labels.dated))
