"""What each column contributes, for people: the ranking, the page, and the section of the report."""

from typing import Any, NamedTuple

from markupsafe import Markup

from dptrain.findings.about_scoring import RoughEffects
from dptrain.reports import effects_plot
from dptrain.reports.effects_record import ColumnEffect, Effects, drawn_columns, gaps, why_not_covered
from dptrain.reports.formatting import rounded, shown
from dptrain.reports.guarantee_record import Guarantee
from dptrain.reports.templates import rendered
from dptrain.reports.wording import words

_ROUGH_FOOTNOTE = (
    "* The run saved too little about this column's values to tell its effect from noise. "
    "Unnamed categories are ranked by what stands out from that noise."
)


class Coverage(NamedTuple):
    """Whether epsilon covers the effects, and the sentences that say which parts."""

    covered: bool
    text: str


def coverage(effects: Effects, summary: dict[str, Any]) -> Coverage:
    """What epsilon covers of these effects, for a run with this summary."""
    guarantee = Guarantee.of(summary)
    reason = why_not_covered(effects, guarantee.private)
    if reason is not None:
        return Coverage(covered=False, text=words(reason))
    sentences = [
        f"Covered by epsilon {shown(guarantee.budget.epsilon)}: the effects, ranges and category names "
        "come from the weights and the noised or declared encoding alone."
    ]
    if guarantee.covers_folder:
        sentences.append("The names of the columns are outside it.")
    else:
        sentences.append(
            "The names, types and units of the columns, and any list of classes, are outside it."
        )
    if guarantee.earlier_runs:
        sentences.append("So is what the starting weights reveal.")
    sentences.append(
        "What predict --reasons and --keep write is each scored person's own data, and is never covered."
    )
    return Coverage(covered=True, text=" ".join(sentences))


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
    header = ["Column", "Effect", "Lowest at", "Highest at", "Otherwise held at"]
    return header, [_ranking_row(column) for column in effects["columns"]]


def remarks(effects: Effects) -> list[str]:
    """What is said below the ranking. The ranking marks the rough columns, so they get a footnote."""
    return [_ROUGH_FOOTNOTE if isinstance(gap, RoughEffects) else words(gap) for gap in gaps(effects)]


def section(effects: Effects, summary: dict[str, Any]) -> Markup:
    """The part of a page that shows the effects, with its heading. The template escapes every text."""
    header, rows = ranking(effects)
    levels = []
    for column in effects["columns"]:
        for name, scores in column.get("levels", []):
            levels.append([column["name"], name, *map(_number, scores)])
    html = rendered(
        "effects.html",
        coverage=coverage(effects, summary),
        introduction=introduction(effects),
        from_rows=effects["from_rows"],
        header=header,
        rows=rows,
        plotted=len(drawn_columns(effects)),
        scores=effects["scores"],
        levels=levels,
        remarks=remarks(effects),
        image=effects_plot.svg(effects),
    )
    return Markup(html)


def page(effects: Effects, summary: dict[str, Any]) -> str:
    """explain.html: the section as one offline page."""
    return rendered("effects_page.html", section=section(effects, summary))


def _ranking_row(column: ColumnEffect) -> list[str]:
    if column["spread"] is None:
        return [column["name"], "unknown", "", "", column["held_at"]]
    effect = _number(column["spread"])
    if column["rough"]:
        effect = f"up to {effect} *"
    return [column["name"], effect, column["lowest"], column["highest"], column["held_at"]]


def _number(value: float) -> str:
    return f"{rounded(value, digits=3):,.12g}"
