"""Turning a row's probabilities into its prediction, at cuts that the user chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

from dptrain.data.encoding import Encoding
from dptrain.errors import DptrainError
from dptrain.user_text import fold, quoted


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
        """Of two classes, the one whose probability is cut and explained: the second, unless one is named."""
        return next(iter(self.cuts), 1)

    def at(self, thresholds: Mapping[str | None, float]) -> "Decision":
        """The decision with these cuts, by name. That of None is for the second class, or for every label."""
        cuts = {}
        if None in thresholds:
            if self.exclusive and not self.is_binary:
                raise DptrainError(
                    f"this run has {len(self.names)} classes, so --threshold must name one, "
                    f"as in {quoted(f'{self.names[-1]}={thresholds[None]:g}')}"
                )
            cuts = dict.fromkeys([1] if self.exclusive else range(len(self.names)), thresholds[None])
        cuts |= {self._place(name): cut for name, cut in thresholds.items() if name is not None}
        if self.exclusive and (len(cuts) == len(self.names) or len(cuts) < len(thresholds)):
            raise DptrainError(
                "--threshold takes one cut a class, and must leave a class without one for the rows that "
                "reach none"
            )
        return replace(self, cuts=cuts)

    def prediction(self, chances: Sequence[float]) -> str:
        """The class for one row's probabilities, or its labels joined by semicolons."""
        if self.exclusive:
            return self.names[self.leading(chances)]
        return ";".join(
            name
            for at, (name, chance) in enumerate(zip(self.names, chances, strict=True))
            if (chance >= self.cuts[at] if at in self.cuts else chance > 0.5)
        )

    def leading(self, chances: Sequence[float]) -> int:
        """The position of the likeliest name that reaches its cut, or else of the likeliest that has none."""
        places = [at for at, cut in self.cuts.items() if chances[at] >= cut]
        places = places or [at for at in range(len(chances)) if at not in self.cuts]
        return max(places or range(len(chances)), key=chances.__getitem__)

    def in_words(self) -> str:
        """The rule, as a sentence for the console."""
        if not self.exclusive and len(self.cuts) == len(self.names) and len({*self.cuts.values()}) == 1:
            return f"prediction lists each label whose probability is at least {self.cuts[0]:g}"
        rules = " or ".join(
            f"{quoted(self.names[at])} where its probability is at least {cut:g}"
            for at, cut in self.cuts.items()
        )
        if self.is_binary:
            other = quoted(self.names[1 - self.positive])
            return f"prediction is {rules}, and else {other}; --threshold CLASS=T chooses the class"
        if self.exclusive:
            return f"prediction is {rules}, and else the likeliest other class"
        return f"prediction lists {rules}, and any other label that is likelier than not"

    def _place(self, name: str) -> int:
        if name in self.names:
            return self.names.index(name)
        for at, known in enumerate(self.names):
            if fold(known) == fold(name):
                return at
        listed = ", ".join(map(quoted, self.names[:12])) + ", ..." * (len(self.names) > 12)
        raise DptrainError(f"--threshold: the run does not predict {quoted(name)}, but {listed}")


@runtime_checkable
class Decides(Protocol):
    """An objective whose prediction is chosen by probabilities."""

    def decision(self, encoding: Encoding) -> Decision | None:
        """How it is chosen, without any cut."""


def decision_of(objective: object, encoding: Encoding) -> Decision | None:
    """The objective's Decision, or None if its prediction is not chosen by probabilities."""
    return objective.decision(encoding) if isinstance(objective, Decides) else None
