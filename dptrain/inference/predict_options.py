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
        if reasons is not None and (
            type(reasons) is bool or not isinstance(reasons, Integral) or int(reasons) < 1
        ):
            raise DptrainError(f"--reasons must be a whole number of at least 1, not {reasons!r}")
        if score is not None and reasons is None:
            raise DptrainError("--score chooses the score that --reasons explains, so it needs --reasons N")
        thresholds: dict[str | None, float] = {}
        for name, cut in (pair for entry in _listed(threshold) for pair in _named_cuts(entry)):
            if name in thresholds:
                raise DptrainError(f"--threshold is given twice{f' for {name!r}' * (name is not None)}")
            thresholds[name] = _checked_cut(cut)
        count, named = None if reasons is None else int(reasons), None if score is None else str(score)
        return cls(list(map(str, _listed(keep))), thresholds, count, named)


def _listed(value: Any) -> list[Any]:
    several = (
        isinstance(value, Iterable) and not isinstance(value, str | Mapping) and getattr(value, "ndim", 1) > 0
    )
    return [] if value is None else list(value) if several else [value]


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
