"""What `predict` is asked to add to its scores. This is checked before torch is loaded."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from dptrain.errors import DptrainError

# A class's name may hold commas and equals signs, as in ">=50K", and a cut holds neither.
_NAMED_CUT = re.compile(r"(.+?)=([^=,]*)(?:,(?=.*=)|$)", re.DOTALL)


@dataclass(frozen=True)
class Options:
    """The flags of `dptrain predict`, which are the keywords of `Trained.predict`."""

    keep: list[str] = field(default_factory=list)
    thresholds: dict[str | None, float] = field(default_factory=dict)  # by class or label; None names none
    reasons: int | None = None
    score: str | None = None

    @classmethod
    def of(cls, keep: Any = None, threshold: Any = None, reasons: Any = None, score: Any = None) -> "Options":
        """The options as they were typed or passed. Values that fit no run are refused."""
        if reasons is not None and not _is_count(reasons):
            raise DptrainError(f"--reasons must be a whole number of at least 1, not {reasons!r}")
        if score is not None and reasons is None:
            raise DptrainError("--score chooses the score that --reasons explains, so it needs --reasons N")
        return cls(
            keep=[str(column) for column in _listed(keep)],
            thresholds=_thresholds(threshold),
            reasons=None if reasons is None else int(reasons),
            score=None if score is None else str(score),
        )


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _listed(value: Any) -> list[Any]:
    """None, one value or several, as a list. A string, a dict and an array without axes are each one."""
    if value is None:
        return []
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return [value]
    return list(value)


def _thresholds(given: Any) -> dict[str | None, float]:
    thresholds: dict[str | None, float] = {}
    for entry in _listed(given):
        for name, cut in _named_cuts(entry):
            if name in thresholds:
                which = "" if name is None else f" for {name!r}"
                raise DptrainError(f"--threshold is given twice{which}")
            thresholds[name] = _checked_cut(cut)
    return thresholds


def _named_cuts(entry: Any) -> list[tuple[str | None, Any]]:
    if isinstance(entry, Mapping):
        return [(str(name), cut) for name, cut in entry.items()]
    if isinstance(entry, str) and entry and not _NAMED_CUT.sub("", entry):
        return [(name.strip(), cut) for name, cut in _NAMED_CUT.findall(entry)]
    return [(None, entry)]


def _checked_cut(cut: Any) -> float:
    try:
        if not isinstance(cut, bool) and 0 <= float(cut) <= 1:
            return float(cut)
    except (TypeError, ValueError):
        pass
    raise DptrainError(f"--threshold must be a probability from 0 to 1, as in 0.2 or CLASS=0.2, not {cut!r}")
