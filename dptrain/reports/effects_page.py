"""What each column contributes, for people: the ranking, the page, and the section of the report."""

import base64
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from dptrain.reports import effects_plot
from dptrain.reports.effects_record import Effects
from dptrain.reports.formatting import shown

_OWN_DATA = "What predict --reasons and --keep write is each scored person's own data, and is never covered."
_WITH_ROWS = "dptrain explain RUN INPUT -o FILE.html"


class Coverage(NamedTuple):
    """Whether epsilon covers the effects, and the sentences that say which parts."""

    covered: bool
    text: str


def coverage(effects: Effects, summary: dict[str, Any]) -> Coverage:
    """What epsilon covers of these effects, for a run with this summary."""
    if not summary["private"]:
        return Coverage(False, "NOT covered by epsilon: the run is not private.")
    if effects["from_rows"]:
        return Coverage(
            False,
            "NOT covered by epsilon: this was made from rows that you gave, and shows their category names "
            "and values without noise. Share it only with those who may see those rows.",
        )
    outside = "The names of the columns are outside it."
    if summary["scope"] != "folder":
        outside = "The names, types and units of the columns, and any list of classes, are outside it."
    earlier = " So is what the starting weights reveal." * bool(summary.get("earlier_runs"))
    return Coverage(
        True,
        f"Covered by epsilon {shown(summary['epsilon'])}: the effects, ranges and category names "
        f"come from the weights and the noised or declared encoding alone. {outside}{earlier} {_OWN_DATA}",
    )


def introduction(effects: Effects) -> str:
    """What is measured, and the reference row's scores."""
    pairs = zip(effects["scores"], effects["reference"], strict=True)
    scores = ", ".join(f"{name} is {_number(value)}" for name, value in pairs)
    return (
        f"Each column is varied while the others are held at a reference row, for which {scores}. "
        "A column's effect is the largest change that this makes."
    )


def ranking(effects: Effects) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a table of all the columns, from the largest effect down."""
    rows = [
        [each["name"], "unknown", "", "", each["held_at"]]
        if each["spread"] is None
        else [
            each["name"],
            f"up to {_number(each['spread'])} *" if each["rough"] else _number(each["spread"]),
            *(each[key] for key in ("lowest", "highest", "held_at")),
        ]
        for each in effects["columns"]
    ]
    return ["Column", "Effect", "Lowest at", "Highest at", "Otherwise held at"], rows


def remarks(effects: Effects) -> list[str]:
    """What a reader must know about the columns that the saved encoding says little of."""
    columns, found = effects["columns"], []
    if any(each["rough"] for each in columns):
        found.append(
            "* The run saved too little about this column's values to tell its effect from noise. "
            "Unnamed categories are ranked by what stands out from that noise."
        )
    if unnamed := [each["name"] for each in columns if each.get("unnamed")]:
        found.append(
            f"The run saved no category name for {_listed(unnamed)}: a name is saved only if it is declared "
            f"in dataset.categories, or passes a private selection. {_WITH_ROWS} takes the names from INPUT."
        )
    if unscaled := [each["name"] for each in columns if each["spread"] is None]:
        found.append(
            f"The budget showed no scale for {_listed(unscaled)}, so the usual values are unknown. "
            f"dataset.bounds declares them, and {_WITH_ROWS} takes them from INPUT."
        )
    if effects["scores_left_out"]:
        found.append(
            f"The run has {effects['scores_left_out']} more score(s): dptrain explain --score shows one."
        )
    return found


def section(effects: Effects, summary: dict[str, Any]) -> Markup:
    """The part of a page that shows the effects, with its heading. The template escapes every text."""
    header, rows = ranking(effects)
    html = _template("effects.html").render(
        coverage=coverage(effects, summary),
        introduction=introduction(effects),
        from_rows=effects["from_rows"],
        header=header,
        rows=rows,
        plotted=sum("missing" in each for each in effects["columns"]),
        scores=effects["scores"],
        levels=[
            [each["name"], name, *map(_number, scores)]
            for each in effects["columns"]
            for name, scores in each.get("levels", [])
        ],
        remarks=remarks(effects),
        image=base64.b64encode(effects_plot.svg(effects)).decode(),
    )
    return Markup(html)


def page(effects: Effects, summary: dict[str, Any]) -> str:
    """explain.html: the section as one offline page."""
    return _template("effects_page.html").render(section=section(effects, summary))


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, keep_trailing_newline=True)
    return environment.from_string(files("dptrain.reports").joinpath(name).read_text(encoding="utf-8"))


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.12g}"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
