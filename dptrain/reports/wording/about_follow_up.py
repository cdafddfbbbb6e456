"""The words for findings about the follow-up of a table of times to an event."""

from dptrain.config.typed_settings import Setting, as_typed
from dptrain.findings import about_follow_up
from dptrain.findings.about_cells import FlaggedCells
from dptrain.findings.registry import words
from dptrain.reports.wording.about_cells import first_cell
from dptrain.user_text import quoted, quoted_list


def _counted(cells: FlaggedCells) -> str:
    return f"{first_cell(cells)} ({cells.count:,} such row(s) in all)"


@words.register
def _no_event(found: about_follow_up.NoEvent) -> str:
    events = f"only {found.count} event(s), beside" if found.count else "no event, only"
    values = quoted_list(found.values)
    return f"{found.source} has {events} {values}: objective.event names the value that means one"


@words.register
def _event_spelled_otherwise(found: about_follow_up.EventSpelledOtherwise) -> str:
    return (
        f"{_counted(found.cells)} is not in objective.event, and seems to mean the event.\n"
        f"Set {as_typed(found.remedy())}; or list it in objective.competing or objective.censored."
    )


@words.register
def _unnamed_event(found: about_follow_up.UnnamedEvent) -> str:
    return (
        f"{_counted(found.cells)} is not 0 or 1, yes or no, alive or dead.\n"
        f"Set objective.event to the one that means the event, of {quoted_list(found.values)}."
    )


@words.register
def _may_mark_censoring(found: about_follow_up.MayMarkCensoring) -> str:
    reason = "by its name" if found.by_name else "since those followed to the very end have it"
    return (
        f"{found.source}: {quoted(found.yes)} may mean that there was no event, {reason}.\n"
        f"If so, add {as_typed(found.remedy())}; if not, {as_typed(Setting('objective.event', found.yes))}."
    )


@words.register
def _event_is_no_event(found: about_follow_up.EventIsNoEvent) -> str:
    return (
        f"objective.event lists {quoted(found.value)}, which usually means that there was no event.\n"
        "Name the event there; or, if that is the event, list the other values in objective.censored."
    )


@words.register
def _unclear_outcomes(found: about_follow_up.UnclearOutcomes) -> str:
    return (
        f"{found.source}: the meaning of {quoted_list(found.values)} is unclear.\n"
        "List each in objective.event, in objective.competing if it rules the event out, or in "
        "objective.censored if follow-up just ended."
    )


@words.register
def _unnoticed_competing_events(found: about_follow_up.UnnoticedCompetingEvents) -> str:
    return (
        f"{found.source}: {quoted_list(found.values)} would count as censoring, which overstates the risk "
        "if it is a competing event.\n"
        f"To train, add {as_typed(found.remedy())}; or list it in objective.censored if follow-up just ended."
    )


@words.register
def _outcomes_read(found: about_follow_up.OutcomesRead) -> str:
    if found.compete:
        return (
            f"{found.source}: the event competes with {quoted_list(found.values)}, so its risk is the "
            "cumulative incidence; objective.censored lists values that only end follow-up"
        )
    return f"{found.source}: follow-up with {quoted_list(found.values)} is taken to end without the event"


@words.register
def _input_tells_event(found: about_follow_up.InputTellsEvent) -> str:
    return (
        f"{found.title} tells who had the event, so it was hardly known at entry: "
        f"{as_typed(found.remedy())} leaves it out"
    )


@words.register
def _negative_times(found: about_follow_up.NegativeTimes) -> str:
    return (
        f"{_counted(found.cells)} is a negative time.\n"
        "Correct it, or add it to dataset.missing if it is a code."
    )


@words.register
def _dates_as_times(found: about_follow_up.DatesAsTimes) -> str:
    return (
        f"{first_cell(found.cells)} is a date.\n"
        "Name the dates of entry in dataset.start, or give dataset.time the length of follow-up."
    )


@words.register
def _dates_as_starts(found: about_follow_up.DatesAsStarts) -> str:
    return (
        f"{first_cell(found.cells)} is a date, and dataset.time is read as numbers.\n"
        "Leave dataset.start out if those are lengths of follow-up. If they are dates, give their range in "
        "dataset.bounds."
    )


@words.register
def _times_missing_by_outcome(found: about_follow_up.TimesMissingByOutcome) -> str:
    return (
        f"{_counted(found.cells)}: nearly all rows with {quoted(found.outcome)} lack a time, and "
        "without them every risk would be wrong.\n"
        "Give every row a dataset.time: the end of follow-up, where there was no event."
    )


@words.register
def _ends_before_start(found: about_follow_up.EndsBeforeStart) -> str:
    advice = "If dataset.time is each period's length, add objective.rows=lengths."
    if found.dated:
        advice = (
            "Check that dataset.start has the entry and dataset.time the exit, and see dataset.day_first."
        )
    return f"{_counted(found.cells)} is before its dataset.start.\n{advice}"


@words.register
def _unnamed_start(found: about_follow_up.UnnamedStart) -> str:
    return (
        f"{found.title} seems to say when each row's follow-up begins, without which risks are too low.\n"
        f"Add {as_typed(found.remedy())}; or objective.rows=separate, if each row is followed from time 0."
    )


@words.register
def _unclear_rows(found: about_follow_up.UnclearRows) -> str:
    return (
        f"{_counted(found.cells)} is a person's further row, and it is unclear how the rows fit together.\n"
        "Set objective.rows: periods if each goes up to its time, lengths if each time is a period's "
        "length, or separate if each is a follow-up of its own."
    )


@words.register
def _gaps_in_follow_up(found: about_follow_up.GapsInFollowUp) -> str:
    return (
        f"{_counted(found.cells)} is later than the end of that person's previous row.\n"
        "Set objective.rows: visits if people were followed in between, periods to end follow-up at the "
        "gap, or separate if each row is a follow-up of its own."
    )


@words.register
def _entries_far_from_zero(found: about_follow_up.EntriesFarFromZero) -> str:
    return (
        f"{found.title} begins at about {found.earliest:.6g}, and risks would be for times on that scale.\n"
        f"Add {as_typed(found.remedy())} to count from each entry, or give objective.times on that scale."
    )


@words.register
def _joined_rows(found: about_follow_up.JoinedRows) -> str:
    joined = (
        f"{found.rows:,} rows make {found.follow_ups:,} follow-ups, each with the inputs of its first row"
    )
    if found.unused:
        return f"{joined}; {found.unused:,} row(s) come after a first event or a gap, and do not count"
    return joined


@words.register
def _risks_from_origin(found: about_follow_up.RisksFromOrigin) -> str:
    return (
        f"Risks count from the time {found.origin:.12g}, for one who has had no event by then, since hardly "
        "anybody was followed earlier."
    )
