"""What a cell in a column of events means: the event, a competing one, or follow-up that ended without."""

import math
import re
from dataclasses import dataclass
from enum import IntEnum

from dptrain.data.class_pairs import PLAIN_NO_AND_YES
from dptrain.user_text import fold

CENSORED = 0.0
EVENT = 1.0
COMPETING = 2.0

YES = {yes for _, yes in PLAIN_NO_AND_YES}
NO = {no for no, _ in PLAIN_NO_AND_YES}
DEATH = {"dead", "death", "died", "deceased", "expired"}
_NO_EVENT = re.compile(
    r"(right[ -]|admin\w* )?censor.*|cens|none|(still )?(alive|living)\b.*|surviv(ed|or|ing)|ongoing|active"
    r"|lost( to .*)?|loss to .*|lt?fu|withdr[ae]w.*|drop(ped)?[ -]?out|moved\b.*|emigrat\w+|ned|no [a-z ]+"
    r"|end of (study|follow[ -]?up)|study end\w*|completed( study)?|[a-z]+[ -]free"
)
_ANOTHER_EVENT = re.compile(r"compet\w+|transplant\w*|other causes?|unrelated|non[ -]?relapse")
_NUMBERED = re.compile(r"^\d+ ?[:=] ?(?=[a-z])")  # as in 1:DECEASED


class Says(IntEnum):
    """What a cell says by itself, beside the settings."""

    EVENT = 0
    NO_EVENT = 1
    COMPETING = 2
    CODE = 3  # a digit: a competing event beside 0, and no event in a coding by 1 and 2
    UNCLEAR = 4


def plain_word(text: str) -> str:
    """A cell as it is compared with the words here."""
    return _NUMBERED.sub("", fold(text).replace("_", " "))


def mentions_death(text: str) -> bool:
    """Whether one of a cell's words is one for death."""
    return not DEATH.isdisjoint(re.findall(r"\w+", plain_word(text)))


def words_say_no_event(text: str) -> bool:
    """Whether a cell has plain words for follow-up that ended without any event."""
    return _NO_EVENT.fullmatch(plain_word(text)) is not None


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

    def listed(self, text: str) -> Says | None:
        """The meaning that a setting gives this cell, or None if none lists it."""
        lists = {Says.EVENT: self.event, Says.COMPETING: self.competing, Says.NO_EVENT: self.censored}
        for meaning, values in lists.items():
            if values and fold(text) in map(fold, values):
                return meaning
        return None

    def says(self, text: str) -> Says:
        """The meaning that a setting gives this cell, or else its plain one."""
        listed = self.listed(text)
        if listed is not None:
            return listed
        word = plain_word(text)
        if word in NO or words_say_no_event(text):
            return Says.NO_EVENT
        if self.event is None:
            return Says.EVENT if word in {*YES, *DEATH, "event"} else Says.UNCLEAR
        if not self.is_open:
            return Says.UNCLEAR
        if re.fullmatch("[1-6]", word):  # higher ones often stand for an unknown outcome
            return Says.CODE
        return Says.COMPETING if self._names_another_event(word) else Says.UNCLEAR

    def read(self, text: str, competes: bool) -> float:
        """EVENT, COMPETING or CENSORED, or NaN. `competes` says whether the run has competing events.

        Beside a named event, an unclear value counts as no event. The owner's check stops where that matters.
        """
        says = self.says(text)
        if says is Says.EVENT:
            return EVENT
        if says is Says.UNCLEAR and self.event is None:
            return math.nan
        return COMPETING if competes and says in (Says.COMPETING, Says.CODE) else CENSORED

    def _names_another_event(self, word: str) -> bool:
        if _ANOTHER_EVENT.search(word):
            return True
        if not mentions_death(word):
            return False
        # Beside a named event that is no death, every death competes with it.
        named = [plain_word(value) for value in self.event or []]
        may_be_death = any(mentions_death(name) or name in YES or len(name) < 4 for name in named)
        return "other" in word or not may_be_death
