"""The one window of a run: what the settings declare, when it is estimated, and which scans it does not suit.

Privacy: whether a window is estimated shows in the plan. It follows from how many units have scans without
DICOM window tags, which is public like the files' format. Between the numbers that do and that do not lead
to an estimate lies a gap of one unit, in which the run stops. So no one unit changes the plan.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dptrain.data.encoding import FIRST_READING, Encoding
from dptrain.data.estimates import scan_window
from dptrain.data.images.decoding_images import BY_FILE, EACH, FULL, Depth
from dptrain.data.images.pictures import Pictures
from dptrain.data.images.scans import Window
from dptrain.errors import DptrainError
from dptrain.findings import Finding, Objected
from dptrain.findings.about_images import (
    IdleWindow,
    ManyScansOutsideWindow,
    ScansOutsideWindow,
    ScansWithoutWindow,
    UndecidedWindow,
    UnknownWindow,
)
from dptrain.privacy.statistics import PublicFacts, Rehearsal
from dptrain.privacy.tally import Tally
from dptrain.tables.material_loss import is_material, units_among

PUBLIC = "that the images are scans of more than 8 bits"
_MOST_ODD_SCANS = 2  # units, or else the share below, whose scans are too few to be given one window
_MOST_ODD_SHARE = 0.1
_MOST_TIMES_THE_WINDOW = 8  # A scan whose range is wider than this is on another scale than the run's.
_MOST_TIMES_TOO_WIDE = 12  # An estimate that is wider than this leaves the scans too few shades.
_LARGEST_END = 1e30  # so that float32 holds a window's width, and the inverse of that


def declared(setting: Any) -> Window | str | None:
    """dataset.window, checked."""
    if setting is None or setting in (EACH, FULL):
        return setting
    is_pair = isinstance(setting, list | tuple) and len(setting) == 2
    if is_pair and all(type(end) in (int, float) and abs(end) <= _LARGEST_END for end in setting):
        window = Window(*map(float, setting))
        if window.width >= 1 / _LARGEST_END:
            return window
    raise DptrainError(
        f"dataset.window must be {EACH}, {FULL}, or the values for black and white in rising order, as in "
        "[-160,240] for a level of 40 and a width of 400"
    )


def saved(encoding: Encoding) -> Window | str | None:
    """A run's window; None if it was saved before there were windows."""
    window = None if encoding.pixels is None else encoding.pixels.window
    if window is None:
        return None if encoding.reading == FIRST_READING else BY_FILE
    return window if isinstance(window, str) else Window(*window)


def are_needed(pictures: Pictures, users: np.ndarray | None) -> tuple[bool, list[Finding]]:
    """Whether the training pictures need one window, with an objection if one unit could decide that."""
    untagged = _untagged(pictures)
    units = units_among(untagged, users)
    most_odd = max(_MOST_ODD_SCANS, _MOST_ODD_SHARE * units_among(np.ones(len(untagged), bool), users))
    excess = round(units - most_odd, 6)
    if 0 < excess <= 1:
        return True, [UndecidedWindow(_first(pictures, untagged), _suggested(pictures))]
    return excess > 0, []


def estimated(pictures: Pictures, users: np.ndarray | None, tally: Tally | None) -> Window | str:
    """The window that the `tally` finds for the training pictures, or else the range of their format.

    The run stops if either would lose pictures. The exact values decide nothing else.
    """
    found = None if tally is None else scan_window.estimate(pictures.ranges, pictures.are_scans, tally)
    bare = _bare(pictures)
    if found is None and not is_material(bare, users):
        return FULL
    if found is None or (tally is not None and _is_foreseen_too_wide(Window(*found), pictures, tally)):
        raise Objected(UnknownWindow(_first(pictures, bare), _suggested(pictures), tried=tally is not None))
    return Window(*found)


def _is_foreseen_too_wide(window: Window, pictures: Pictures, tally: Tally) -> bool:
    """Whether the window leaves the scans too few shades. Once real noise is paid for, that stops nothing."""
    is_free = isinstance(tally.statistics, Rehearsal) or tally.deviation == 0
    return is_free and 0 < _MOST_TIMES_TOO_WIDE * _usual_range(pictures).width < window.width


def object_to_mixed_scales(pictures: Pictures, users: np.ndarray | None) -> list[Finding]:
    """An objection if even the window that is found without noise would lose a material part of the scans."""
    tally = Tally.of(PublicFacts(), len(pictures.paths), users)
    found = scan_window.estimate(pictures.ranges, pictures.are_scans, tally)
    if found is None:
        return []
    lost = unsuited(pictures, Window(*found), is_declared=False)
    if not is_material(lost, users):
        return []
    return [ManyScansOutsideWindow(outside(pictures, np.flatnonzero(lost), Window(*found)))]


def unsuited(pictures: Pictures, window: Window | str | None, is_declared: bool) -> np.ndarray:
    """bool [files]: the scans that are not blank, and of which the window leaves less than one shade.

    A declared window may be meant to show a small part of the values. Any other is unsuited to a scan whose
    range is many times as wide, too.
    """
    if not isinstance(window, Window):
        return np.zeros(len(pictures.paths), bool)
    low, high = pictures.ranges.T
    shown = np.minimum(high, window.high) - np.maximum(low, window.low)
    lost = shown < window.width / 255
    if not is_declared:
        lost |= high - low > _MOST_TIMES_THE_WINDOW * window.width
    return pictures.are_scans & (high > low) & lost


def outside(pictures: Pictures, lost: Sequence[int] | np.ndarray, window: Window) -> ScansOutsideWindow:
    """The remark on the scans with these numbers, which are `unsuited`."""
    low, high = pictures.ranges[lost[0]].tolist()
    return ScansOutsideWindow(pictures.paths[lost[0]], (low, high), (window.low, window.high), len(lost))


def about_scans(pictures: Pictures, window: Window | str | None, is_declared: bool) -> list[Finding]:
    """A remark on the scans that the window does not suit, or that have none."""
    lost = unsuited(pictures, window, is_declared)
    if isinstance(window, Window) and lost.any():
        return [outside(pictures, np.flatnonzero(lost), window)]
    bare = _bare(pictures)
    if window == BY_FILE and bare.any():
        return [ScansWithoutWindow(_first(pictures, bare), int(bare.sum()))]
    return []


def object_to_known(pictures: Pictures, window: Window | str, is_declared: bool) -> list[Finding]:
    """An objection if a window that is declared, or is an earlier run's, shows nothing of most scans."""
    lost = unsuited(pictures, window, is_declared)
    if isinstance(window, Window) and 2 * lost.sum() > pictures.are_scans.sum():
        return [ManyScansOutsideWindow(outside(pictures, np.flatnonzero(lost), window))]
    if is_declared and not pictures.are_scans.any():
        return [IdleWindow()]
    return []


def _untagged(pictures: Pictures) -> np.ndarray:
    return pictures.are_scans & (pictures.depths != Depth.TAGGED)


def _bare(pictures: Pictures) -> np.ndarray:
    """Those that are not blank, and that neither their tags nor their format give a window."""
    return (pictures.depths == Depth.BARE) & (pictures.ranges[:, 1] > pictures.ranges[:, 0])


def _first(pictures: Pictures, chosen: np.ndarray) -> Path:
    return pictures.paths[int(chosen.argmax())]


def _usual_range(pictures: Pictures) -> Window:
    """The range that holds the values of nearly all the scans."""
    lows, highs = pictures.ranges[pictures.are_scans].T
    return Window(float(np.quantile(lows, 0.05)), float(np.quantile(highs, 0.95)))


def _suggested(pictures: Pictures) -> tuple[float, float]:
    """Round numbers around that range, for the user to declare."""
    low, high = _usual_range(pictures)
    digits = -math.floor(math.log10((high - low) / 2 or 1))
    step = 10.0**-digits
    return round(math.floor(low / step) * step, digits), round((math.floor(high / step) + 1) * step, digits)
