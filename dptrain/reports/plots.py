"""Plots as SVG."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

# Users' text is never read as mathematics, and stays text for the browser's fonts to draw.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 10}
_COLOUR = "#1f5fa8"


@dataclass(frozen=True)
class Plot:
    """One series of points, `joined` by a line or not. A `smoothing` above 0 adds their moving average."""

    x_name: str
    y_name: str
    xs: Sequence[Any]
    ys: Sequence[float]
    joined: bool = True
    smoothing: float = 0.0

    def svg(self) -> bytes:
        """The plot as the bytes of an SVG file."""
        with rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure(figsize=(4.6, 3))
            axes = figure.add_axes((0.17, 0.2, 0.79, 0.76), xlabel=self.x_name, ylabel=self.y_name)
            axes.spines[["top", "right"]].set_visible(False)
            axes.locator_params("y", nbins=5)
            axes.grid(alpha=0.25)
            axes.plot(
                self.xs,
                self.ys,
                ".-" if self.joined else "o",
                color=_COLOUR,
                alpha=0.25 if self.smoothing else 1,
            )
            if self.smoothing:
                axes.plot(self.xs, smoothed(self.ys, self.smoothing), color=_COLOUR)
            figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
        return image.getvalue()


def smoothed(values: Sequence[float], decay: float) -> list[float]:
    """The exponential moving average at each value, corrected for its bias towards 0 at the start."""
    total, means = 0.0, []
    for count, value in enumerate(values, 1):
        total = decay * total + (1 - decay) * value
        means.append(total / (1 - decay**count))
    return means
