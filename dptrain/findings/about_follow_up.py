"""Findings about the follow-up of a table of times to an event."""

from dataclasses import dataclass

from dptrain.config.typed_settings import Setting
from dptrain.findings import Fault, Objection, PublicRemark, Remark
from dptrain.findings.about_cells import FlaggedCells


@dataclass(frozen=True)
class NoEvent(Objection):
    """Hardly any row of the training file has the event."""

    fault = Fault.LOSS
    source: str
    count: int
    values: tuple[str, ...]  # the others, the commonest first


@dataclass(frozen=True)
class EventSpelledOtherwise(Objection):
    """Values that objective.event does not list, and that seem to mean the same as one that it does."""

    fault = Fault.LOSS
    cells: FlaggedCells
    values: tuple[str, ...]  # all that the setting should list

    def remedy(self) -> Setting:
        """The setting with all the spellings."""
        return Setting("objective.event", list(self.values))


@dataclass(frozen=True)
class UnnamedEvent(Objection):
    """Values that are no plain yes or no, where objective.event is not set."""

    fault = Fault.LOSS
    cells: FlaggedCells
    values: tuple[str, ...]


@dataclass(frozen=True)
class MayMarkCensoring(Objection):
    """A column of 0 and 1, or no and yes, in which the yes may mean that there was no event."""

    fault = Fault.LOSS
    source: str
    no: str
    yes: str
    by_name: bool  # whether its name suggests that; otherwise those followed to the very end have a yes

    def remedy(self) -> Setting:
        """The no as the event."""
        return Setting("objective.event", self.no)


@dataclass(frozen=True)
class EventIsNoEvent(Objection):
    """objective.event lists a word such as alive."""

    fault = Fault.LOSS
    value: str


@dataclass(frozen=True)
class UnclearOutcomes(Objection):
    """Values that could mean the event, a competing one, or none."""

    fault = Fault.LOSS
    source: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class UnnoticedCompetingEvents(Objection):
    """Competing events for which the model has no output, as where they are too few for the survey."""

    fault = Fault.LOSS
    source: str
    values: tuple[str, ...]

    def remedy(self) -> Setting:
        """The setting that lists them."""
        return Setting("objective.competing", list(self.values))


@dataclass(frozen=True)
class OutcomesRead(Remark):
    """How the values are read that neither a setting nor a plain word explains."""

    source: str
    values: tuple[str, ...]
    compete: bool  # otherwise they count as no event


@dataclass(frozen=True)
class InputTellsEvent(Remark):
    """An input column from which every row's event follows."""

    title: str
    column: str  # as a setting names it

    def remedy(self) -> Setting:
        """The column left out."""
        return Setting.for_column("dataset.drop", self.column)


@dataclass(frozen=True)
class NegativeTimes(Objection):
    """Times below 0."""

    fault = Fault.LOSS
    cells: FlaggedCells


@dataclass(frozen=True)
class DatesAsTimes(Objection):
    """dataset.time holds dates, and there are no dates of entry."""

    fault = Fault.LOSS
    cells: FlaggedCells


@dataclass(frozen=True)
class DatesAsStarts(Objection):
    """dataset.start holds dates, and dataset.time holds numbers."""

    fault = Fault.LOSS
    cells: FlaggedCells


@dataclass(frozen=True)
class TimesMissingByOutcome(Objection):
    """Nearly all of the rows with one outcome lack their time, so leaving them out would bias every risk."""

    fault = Fault.LOSS
    cells: FlaggedCells
    outcome: str


@dataclass(frozen=True)
class EndsBeforeStart(Objection):
    """Rows whose time is before their start."""

    fault = Fault.LOSS
    cells: FlaggedCells
    dated: bool


@dataclass(frozen=True)
class UnnamedStart(Objection):
    """An input column that seems to say when each row's follow-up begins."""

    fault = Fault.LOSS
    title: str
    column: str  # as a setting names it

    def remedy(self) -> Setting:
        """That column as dataset.start."""
        return Setting("dataset.start", self.column)


@dataclass(frozen=True)
class UnclearRows(Objection):
    """People with several rows, of which nothing says how they fit together."""

    fault = Fault.LOSS
    cells: FlaggedCells


@dataclass(frozen=True)
class GapsInFollowUp(Objection):
    """People whose next period begins well after their last one ended."""

    fault = Fault.LOSS
    cells: FlaggedCells


@dataclass(frozen=True)
class EntriesFarFromZero(Objection):
    """The starts look like years or dates, or some of objective.times lie before nearly all of them."""

    fault = Fault.LOSS
    title: str
    earliest: float

    def remedy(self) -> Setting:
        """Times that count from each person's entry."""
        return Setting("objective.since", "entry")


@dataclass(frozen=True)
class JoinedRows(Remark):
    """The rows of each person have become one follow-up."""

    rows: int
    follow_ups: int
    unused: int  # the rows after a person's first event or gap


@dataclass(frozen=True)
class RisksFromOrigin(PublicRemark):
    """Hardly anybody was followed before some time, so the risks count from there."""

    origin: float  # from the encoding, which is saved already
