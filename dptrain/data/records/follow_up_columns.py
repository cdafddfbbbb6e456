"""The columns of events and times of a table: what the survey is asked about them, and the follow-ups.

`records.labels` are the columns of dataset.label, dataset.time and perhaps dataset.start.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dptrain.config.typed_settings import Setting, as_typed
from dptrain.data.encoding import FIRST_READING
from dptrain.data.estimates import follow_up_votes
from dptrain.data.estimates.follow_up import FollowUp
from dptrain.data.people import person_numbers
from dptrain.data.periods import PERIODS, SINCE_ENTRY, VISITS, Periods
from dptrain.data.records import time_checks
from dptrain.data.records.event_checks import EventColumn
from dptrain.data.records.label_columns import DATED
from dptrain.data.records.record_files import Records
from dptrain.data.source import Request
from dptrain.data.survey import Answers, Question
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_follow_up import JoinedRows
from dptrain.formats import column_settings
from dptrain.formats.grid import DATE, NUMBER
from dptrain.privacy.tally import Tally
from dptrain.tables.column_places import setting_name
from dptrain.tables.values import Values


class FollowUps(NamedTuple):
    """A file's whole follow-ups."""

    targets: np.ndarray  # for each of the file's rows, as outcomes.py describes them
    rows: np.ndarray  # those that stand for a follow-up; the others' targets mean nothing
    findings: list[Finding]


def questions(records: Records, rows: np.ndarray, values: Values, request: Request) -> dict[str, Question]:
    """What the survey must find out about the training `rows`, where the settings do not say."""
    if not request.objective.reads_times or _was_released(request):
        return {}
    coding = request.objective.follow_up.coding

    def ask_dates(tally: Tally, answers: Answers) -> bool:
        if records.labels[1] in values.kinds:  # by dataset.bounds
            return values.kind(records.labels[1]) == DATE
        return follow_up_votes.times_are_dates(values, records.labels[1], rows, tally)

    def ask_competing(tally: Tally, answers: Answers) -> bool:
        events = EventColumn(records.grid, records.labels[0], coding, records.owners)
        return follow_up_votes.has_competing_events(events.says[rows], tally)

    asked = {}
    if len(records.labels) > 2:
        asked[DATED] = Question(portion=0.1, ask=ask_dates)
    if coding.is_open:
        asked[_competing_question(request)] = Question(portion=0.5, ask=ask_competing)
    return asked


def _competing_question(request: Request) -> str:
    """Its name holds the event, so that a run with another event does not take the answer from an account."""
    return f"events compete with {sorted(request.objective.follow_up.coding.event or [])}"


def competes(request: Request, answers: Answers) -> bool:
    """Whether the run has competing events."""
    coding = request.objective.follow_up.coding
    if not coding.is_open:
        return bool(coding.competing)
    trained = request.saved or request.earlier
    if trained is not None:
        return len(trained.outputs) > 1
    return bool(answers.get(_competing_question(request)))


def declared_ranges(records: Records, values: Values, request: Request) -> FollowUp:
    """What dataset.bounds says of the follow-ups' times, and of their entries if those may be after 0."""
    bounds = column_settings.declared_bounds(records.grid, request.dataset.bounds)
    time, *start = (
        values.bounds(at, values.kinds.get(at, NUMBER), bounds[at]) if at in bounds else None
        for at in records.labels[1:]
    )
    dated = values.kind(records.labels[1]) == DATE
    example = ["2005-01-01", "2024-12-31"] if dated else [0, 3650]
    setting = Setting.for_column("dataset.bounds", setting_name(records.grid, records.labels[1]), example)
    advice = f"give it, as in {as_typed(setting)}"
    if not _counts_from_entry(request, dated):
        return FollowUp([time, *start], advice)
    if time is None:
        return FollowUp([None], advice)
    earliest, _ = start[0] or time
    return FollowUp([(0.0, time[1] - min(earliest, time[0]))])


def follow_ups(
    records: Records,
    request: Request,
    values: Values,
    quantities: Mapping[int, np.ndarray],
    cells: np.ndarray,
    outputs: list[str],
) -> FollowUps:
    """A whole file's follow-ups, with what the owner's check finds.

    Args:
        values: The file's parser, which has given the `quantities` of its columns.
        cells: Each row's event, time and any start, with NaN where the row cannot be used.
    """
    usable = np.flatnonzero(np.isfinite(cells).all(1))
    if _was_released(request):
        return FollowUps(cells, usable, [])
    settings = request.objective.follow_up
    has_starts = len(records.labels) > 2
    dated = values.kind(records.labels[1]) == DATE
    trains = not values.inherits
    events = EventColumn(records.grid, records.labels[0], settings.coding, records.owners)
    findings = [
        *time_checks.about_dates(records, values, dated),
        *events.findings(quantities[records.labels[1]], competes=len(outputs) > 1, trains=trains),
        *time_checks.about_times(records, quantities, settings, dated),
    ]
    if trains:
        findings += events.about_copies(records.inputs)
    if trains and not has_starts and settings.rows is None:
        findings += time_checks.about_unnamed_start(records, quantities)
    if not len(usable):
        return FollowUps(cells, usable, findings)

    layout = settings.rows or (PERIODS if has_starts else VISITS)
    people, _ = records.people(request)
    periods = Periods.of(cells, usable, person_numbers(people), layout)
    if settings.rows is None:
        findings += time_checks.about_rows(records, periods, layout)
    leads, whole = periods.joined(layout)
    if len(leads) < len(usable):
        findings.append(JoinedRows(len(usable), len(leads), int((~periods.followed(layout)).sum())))
    if _counts_from_entry(request, dated):
        whole = np.column_stack([whole[:, 0], whole[:, 1] - whole[:, 2]])
    elif not has_starts:
        whole = whole[:, :2]
    elif trains:
        findings += time_checks.about_scale(records, whole[:, 2], settings)
    targets = np.zeros((len(cells), whole.shape[1]))
    targets[leads] = whole
    return FollowUps(targets, np.sort(leads), findings)


def _counts_from_entry(request: Request, dated: bool) -> bool:
    since = request.objective.follow_up.since
    if dated and since not in (None, SINCE_ENTRY):
        raise DptrainError("objective.since: dates have no zero, so they count from each person's entry")
    return dated or since == SINCE_ENTRY


def _was_released(request: Request) -> bool:
    """Whether the run was saved under the first reading, in which each row is a whole follow-up."""
    return request.saved is not None and request.saved.reading == FIRST_READING
