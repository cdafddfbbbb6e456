"""The columns' effects as one SVG figure, with a panel for each column."""

import io
import math
import warnings
from typing import Any

import numpy as np
from matplotlib import dates, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from dptrain.formats.grid import DATE
from dptrain.reports.effects_record import Effects
from dptrain.tables.dates import DAY_ZERO

# Users' text is never read as mathematics, and stays text for the browser's fonts to draw.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "dptrain",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_COLOURS, _GREY = ("#1f5fa8", "#d9730d", "#2e8b57", "#8e44ad"), "#6b7480"
_ACROSS, _WIDTH, _HEIGHT = 3, 3.35, 2.6  # panels in a row, and the inches of one
_NUMBERS, _STEPS = "{x:,.10g}", (1, 2, 5, 10)  # how ticks are written, and how far apart they may be


def svg(effects: Effects) -> bytes:
    """The figure as the bytes of an SVG file."""
    columns, titles = [each for each in effects["columns"] if "missing" in each], effects["scores"]
    down, legend = math.ceil(len(columns) / _ACROSS), 0.35 * (len(titles) > 1)
    width, height = _ACROSS * _WIDTH, down * _HEIGHT + legend
    limits, score = (
        _limits(columns, effects["reference"]),
        _short(titles[0], 30) if len(titles) == 1 else "score",
    )
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(width, height))
        for at, column in enumerate(columns):
            # Fixed margins, since measuring the labels would take longer than drawing them.
            margin = 0.75 if "curve" in column else 1.25
            left, bottom = at % _ACROSS * _WIDTH + margin, (down - 1 - at // _ACROSS) * _HEIGHT + 0.55
            box = (left / width, bottom / height, (_WIDTH - margin - 0.15) / width, (_HEIGHT - 0.9) / height)
            axes = figure.add_axes(box)
            axes.set_title(_short(column["name"], 26), fontweight="bold", fontsize=10, y=1)
            (_curve if "curve" in column else _bars)(axes, column, effects["reference"], limits, score)
        if legend:
            handles = [Line2D([], [], color=colour, linewidth=4) for colour in _COLOURS[: len(titles)]]
            names = [_short(title, 30) for title in titles]
            figure.legend(handles, names, loc="upper center", ncols=len(names), frameon=False)
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return image.getvalue()


def _curve(
    axes: Axes, column: dict[str, Any], reference: list[float], limits: tuple[float, float], score: str
) -> None:
    """A number's or a date's curve, with the missing value as a point to its right."""
    values, scores = np.array(column["curve"]["values"]), np.array(column["curve"]["scores"])
    if column["kind"] == DATE:
        values = (values + dates.date2num(DAY_ZERO)).clip(-700_000, 2_900_000)  # the years that can be drawn
        ticks, labels = _date_ticks(values[0], values[-1])
    else:
        ticks = np.asarray(
            MaxNLocator(3 if np.abs(values).max() >= 1e3 else 5, steps=_STEPS).tick_values(*values[[0, -1]])
        )
        labels = [_NUMBERS.format(x=tick) for tick in ticks]
    inside = [at for at, tick in enumerate(ticks) if values[0] <= tick <= values[-1]]
    missing_at = values[-1] + (0.45 if column["kind"] == DATE else 0.3) * (values[-1] - values[0] or 1)
    for series, missing, base, colour in zip(scores.T, column["missing"], reference, _COLOURS, strict=False):
        axes.axhline(base, color=_GREY if len(reference) == 1 else colour, linestyle="--", linewidth=0.7)
        axes.plot(values, series, color=colour)
        axes.plot([missing_at], [missing], "o", color=colour, markersize=4)
    axes.set_xticks([*ticks[inside], missing_at], [*(labels[at] for at in inside), "missing"])
    axes.set(xlabel=_short(column["unit"], 30), ylabel=score, ylim=limits)
    axes.yaxis.set(major_locator=MaxNLocator(5, steps=_STEPS), major_formatter=StrMethodFormatter(_NUMBERS))


def _date_ticks(first: float, last: float) -> tuple[np.ndarray, list[str]]:
    """The two ends and, where the labels are short, the middle."""
    form = "%Y" if last - first > 3650 else "%Y-%m" if last - first > 365 else "%Y-%m-%d"
    form = form if last - first > 2 else "%d %b %H:%M"
    ticks = np.linspace(first, last, 3 if form == "%Y" else 2)
    return ticks, [dates.num2date(tick).strftime(form) for tick in ticks]


def _bars(
    axes: Axes, column: dict[str, Any], reference: list[float], limits: tuple[float, float], score: str
) -> None:
    """A bar from the reference row's score to that of each level."""
    bars = [(_short(name, 18), reference, scores, 1.0) for name, scores in column["levels"]]
    if column["left_out"]:
        bars.insert(len(bars) // 2, (f"({column['left_out']} between)", reference, reference, 1.0))
    if "others" in column:
        low, high = column["others"]
        bars.append(
            ("(any other)" if bars else "(any category)", reference if low == high else low, high, 0.35)
        )
    bars.append(("(missing)", reference, column["missing"], 1.0))
    names, starts, ends, strengths = zip(*bars, strict=True)
    count, places = len(reference), np.arange(len(bars))
    thickness = min(14, 0.7 * 72 * (_HEIGHT - 0.9) / len(bars)) / count  # in points
    for at, (base, colour) in enumerate(zip(reference, _COLOURS, strict=False)):
        axes.axvline(base, color=_GREY if count == 1 else colour, linestyle="--", linewidth=0.7)
        axes.hlines(
            places + 0.7 * (at - (count - 1) / 2) / count,
            np.array(starts)[:, at],
            np.array(ends)[:, at],
            colors=[(colour, strength) for strength in strengths],
            linewidth=thickness,
        )
    axes.set_yticks(places, names, fontsize=8)
    axes.tick_params("y", length=0)
    axes.set(xlabel=score, xlim=limits, ylim=(len(bars) - 0.5, -0.5))
    axes.xaxis.set(
        major_locator=MaxNLocator(3 if max(map(abs, limits)) >= 1e3 else 4, steps=_STEPS),
        major_formatter=StrMethodFormatter(_NUMBERS),
    )


def _limits(columns: list[dict[str, Any]], reference: list[float]) -> tuple[float, float]:
    """The range of all the scores that are drawn, with a margin."""
    scores = [reference]
    for column in columns:
        scores += [column["missing"], *column.get("others", []), *column.get("curve", {}).get("scores", [])]
        scores += [each for _, each in column.get("levels", [])]
    low, high = float(np.min(scores)), float(np.max(scores))
    margin = max(0.05 * (high - low), 1e-6 * abs(high), 1e-9)
    return low - margin, high + margin


def _short(text: str, most: int) -> str:
    """A user's text on one line, without the control characters that XML forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most - 1]}\u2026"
