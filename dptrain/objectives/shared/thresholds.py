"""Turning a row's probabilities into its prediction, at cuts that the user chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

from dptrain.data.encoding import Encoding
from dptrain.errors import DptrainError
from dptrain.objectives.shared.class_names import positive_class
from dptrain.user_text import fold, quoted

_MOST_LISTED = 12


@dataclass(frozen=True)
class Decision:
    """How the probabilities of `names`, which are the last columns of a prediction, give its first column."""

    names: list[str]
    exclusive: bool  # whether a row has exactly one of them, as with classes, or any number, as with labels
    cuts: dict[int, float] = field(default_factory=dict)  # by position in `names`

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, so that one probability says it all."""
        return self.exclusive and len(self.names) == 2

    @property
    def positive(self) -> int:
        """Of two classes, the one to explain: that with a cut, or else the yes, or else the second."""
        if self.cuts:
            return next(iter(self.cuts))
        yes = positive_class(self.names)
        return 1 if yes is None else yes

    def at(self, thresholds: Mapping[str | None, float]) -> "Decision":
        """The decision with these cuts, by name. A nameless one is for the yes of a pair, or every label."""
        cuts: dict[int, float] = {}
        if None in thresholds:
            if self.is_binary:
                cuts = {self._yes(thresholds[None]): thresholds[None]}
            elif not self.exclusive:
                cuts = dict.fromkeys(range(len(self.names)), thresholds[None])
            else:
                example = quoted(f"{self.names[-1]}={thresholds[None]:g}")
                raise DptrainError(
                    f"this run has {len(self.names)} classes, so --threshold must name one, as in {example}"
                )
        cuts |= {self._place(name): cut for name, cut in thresholds.items() if name is not None}
        one_has_two_cuts = len(cuts) < len(thresholds)
        if self.exclusive and (one_has_two_cuts or len(cuts) == len(self.names)):
            raise DptrainError(
                "--threshold takes one cut a class, and must leave a class without one for the rows that "
                "reach none"
            )
        return replace(self, cuts=cuts)

    def prediction(self, chances: Sequence[float]) -> str:
        """The class for one row's probabilities, or its labels joined by semicolons."""
        if self.exclusive:
            return self.names[self.leading(chances)]
        chosen = []
        for at, (name, chance) in enumerate(zip(self.names, chances, strict=True)):
            applies = chance >= self.cuts[at] if at in self.cuts else chance > 0.5
            if applies:
                chosen.append(name)
        return ";".join(chosen)

    def leading(self, chances: Sequence[float]) -> int:
        """The position of the likeliest name that reaches its cut, or else of the likeliest that has none."""
        places = [at for at, cut in self.cuts.items() if chances[at] >= cut]
        if not places:
            places = [at for at in range(len(chances)) if at not in self.cuts]
        if not places:  # every label has a cut
            places = list(range(len(chances)))
        return max(places, key=chances.__getitem__)

    def _yes(self, cut: float) -> int:
        """The class that a nameless cut is for. The order of two names does not say which is the event."""
        yes = positive_class(self.names)
        if yes is None:
            first, second = (quoted(f"{name}={cut:g}") for name in self.names)
            raise DptrainError(
                f"--threshold must name the class to flag, since the two are not like no and yes: {first} or "
                f"{second}"
            )
        return yes

    def _place(self, name: str) -> int:
        if name in self.names:
            return self.names.index(name)
        for at, known in enumerate(self.names):
            if fold(known) == fold(name):
                return at
        listed = ", ".join(map(quoted, self.names[:_MOST_LISTED]))
        if len(self.names) > _MOST_LISTED:
            listed += ", ..."
        raise DptrainError(f"--threshold: the run does not predict {quoted(name)}, but {listed}")


@runtime_checkable
class Decides(Protocol):
    """An objective whose prediction is chosen by probabilities."""

    def decision(self, encoding: Encoding) -> Decision | None:
        """How it is chosen, without any cut."""


def decision_of(objective: object, encoding: Encoding) -> Decision | None:
    """The objective's Decision, or None if its prediction is not chosen by probabilities."""
    return objective.decision(encoding) if isinstance(objective, Decides) else None
