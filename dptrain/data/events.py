"""What a cell in a column of events means: the event, a competing one, or follow-up that ended without."""

import math
import re
from dataclasses import dataclass

from dptrain.user_text import fold

CENSORED = 0.0
EVENT = 1.0
COMPETING = 2.0

YES = {"1", "yes", "y", "true", "t"}
NO = {"0", "no", "n", "false", "f"}
DEATH = {"dead", "death", "died", "deceased", "expired"}
_NO_EVENT = re.compile(
    r"(right[ -]|admin\w* )?censor.*|cens|none|(still )?(alive|living)\b.*|surviv(ed|or|ing)|ongoing|active"
    r"|lost\b.*|loss to .*|lt?fu|withdr[ae]w.*|drop(ped)?[ -]?out|moved\b.*|emigrat\w+|ned|no [a-z ]+"
    r"|end of (study|follow[ -]?up)|study end\w*|completed( study)?|[a-z]+[ -]free"
)
_NUMBERED = re.compile(r"\d+ ?[:=] ?(?=[a-z])")  # as in 1:DECEASED


def plain_word(text: str) -> str:
    """A cell as it is compared with the words here."""
    return _NUMBERED.sub("", fold(text).replace("_", " "), count=1)


def says_no_event(text: str) -> bool:
    """Whether a cell is 0, or plain words for follow-up that ended without any event."""
    word = plain_word(text)
    return word in NO or _NO_EVENT.fullmatch(word) is not None


@dataclass(frozen=True)
class EventCoding:
    """The values that objective.event, objective.competing and objective.censored list, if they are set."""

    event: list[str] | None = None
    competing: list[str] | None = None
    censored: list[str] | None = None

    @property
    def is_open(self) -> bool:
        """Whether the settings leave it to the rows to show if there are competing events."""
        return self.event is not None and self.competing is None and self.censored is None

    def listed(self, text: str) -> float | None:
        """The meaning that a setting gives this cell, or None if none lists it."""
        for meaning, values in ((EVENT, self.event), (COMPETING, self.competing), (CENSORED, self.censored)):
            if values and fold(text) in map(fold, values):
                return meaning
        return None

    def read(self, text: str, competes: bool) -> float:
        """EVENT, COMPETING or CENSORED, or NaN for a cell that could mean several.

        `competes` says whether the run has competing events. A value that nothing explains is then one.
        """
        listed = self.listed(text)
        if listed is not None:
            return listed
        if says_no_event(text):
            return CENSORED
        if self.event is None:
            return EVENT if plain_word(text) in YES | DEATH | {"event"} else math.nan
        if self.competing is None:
            return COMPETING if competes else CENSORED
        return CENSORED if self.censored is None else math.nan
