"""Two-digit years that seem to have been put in the wrong century."""

from collections.abc import Iterator

from dptrain.findings import Finding
from dptrain.findings.about_readings import FarFutureYears, InfantsAmongTheOld
from dptrain.tables import centuries
from dptrain.tables.suspicions.suspect import Suspect

_YEAR = 365.25
_MOST_YEARS_AHEAD = 10  # appointments and dates of expiry are nearer
_OLDEST_INFANT = 12  # years; a person of 112 is too rare to matter
_FEWEST_YEARS_WITHOUT_BIRTHS = 15
_NEARLY_A_HUNDRED = 97


def far_in_the_future(suspect: Suspect) -> Iterator[Finding]:
    """Dates more than ten years ahead, such as 1/2/45 in a column that is not known to hold births."""
    ahead = suspect.parsed > centuries.tomorrow() + _MOST_YEARS_AHEAD * _YEAR
    if suspect.bounds is not None:
        ahead &= suspect.parsed > suspect.bounds[1]
    if not ahead.any():
        return
    ahead &= centuries.has_short_year(suspect.cells)
    if ahead.any():
        remark = FarFutureYears(suspect.flagged(ahead), suspect.setting)
        yield suspect.values.doubts.weigh(remark, suspect.rows(ahead))


def infants_among_the_old(suspect: Suspect) -> Iterator[Finding]:
    """Recent births, where nobody is young and others are so old that these would follow on from them."""
    if not centuries.is_past(suspect.values.grid.name(suspect.column), suspect.values.config):
        return
    ages = (centuries.tomorrow() - suspect.parsed) / _YEAR
    infants = (ages < _OLDEST_INFANT) & centuries.has_short_year(suspect.cells)
    young = (ages >= _OLDEST_INFANT) & (ages < _OLDEST_INFANT + _FEWEST_YEARS_WITHOUT_BIRTHS)
    if infants.any() and not young.any() and (ages > _NEARLY_A_HUNDRED).any():
        yield suspect.values.doubts.weigh(InfantsAmongTheOld(suspect.flagged(infants)), suspect.rows(infants))
