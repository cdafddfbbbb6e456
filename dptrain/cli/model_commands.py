"""The sub-commands that run a finished model: evaluate, predict, explain and generate."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from dptrain.cli.arguments import MOVABLE_HELP, user_path
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.output_paths import check_csv_output, check_page_output
from dptrain.cli.startup import loading_libraries
from dptrain.config.composition import saved_settings
from dptrain.config.parsed import ParsedSettings
from dptrain.files import write_whole, writing
from dptrain.inference.decoding import Decoding, flag
from dptrain.inference.predict_options import Options
from dptrain.reports.formatting import shown
from dptrain.runs.folder import RunFolder

_MOST_PRINTED = 30  # columns; the page lists all


def evaluate(arguments: list[str]) -> int:
    """`dptrain evaluate`: print a finished run's metrics as JSON."""
    parser = _scoring_parser("evaluate", "Print a finished run's metrics as JSON. They are not private.")
    parser.add_argument(
        "rest",
        nargs="*",
        default=[],
        metavar="INPUT",
        help=f"labelled rows, else the test rows; then dataset.groups=[COLUMNS], or {MOVABLE_HELP}",
    )
    options = parser.parse_intermixed_args(arguments)
    rows, settings = _input_and_settings(options)
    with loading_libraries():
        from dptrain.inference.trained import Trained

    console = ConsoleObserver(stderr=True)
    result = Trained(options.run, settings, console, options.support).evaluate(rows)
    print(json.dumps(result))
    console.subgroups(result)
    return 0


def predict(arguments: list[str]) -> int:
    """`dptrain predict`: write one prediction for each input row."""
    parser = _scoring_parser("predict", "Write one prediction for each input row.")
    parser.add_argument(
        "input", metavar="INPUT", type=user_path, help="rows in the form that the run was trained on"
    )
    parser.add_argument("overrides", nargs="*", default=[], help=MOVABLE_HELP)
    parser.add_argument("-o", "--output", metavar="FILE.csv", type=user_path, required=True)
    parser.add_argument(
        "--keep", action="append", metavar="COLUMNS", help="columns of INPUT to write first, such as id,date"
    )
    parser.add_argument(
        "--threshold",
        action="append",
        metavar="[CLASS=]T",
        help="predict CLASS from a probability of T up; without CLASS, the yes of no and yes, or every label",
    )
    parser.add_argument(
        "--reasons", type=int, metavar="N", help="name the N columns that moved each row's score most"
    )
    parser.add_argument("--score", metavar="COLUMN", help="the score that --reasons explains, such as p_bad")
    options = parser.parse_intermixed_args(arguments)
    asked = {name: getattr(options, name) for name in ("keep", "threshold", "reasons", "score")}
    Options.of(**asked)  # refuses bad flags before torch is loaded
    settings = saved_settings(options.run.settings(), options.overrides, reading=True)
    check_csv_output(options.run, options.output, [options.input, options.support], settings.plain)
    with loading_libraries():
        from dptrain.inference.predictions import write_blocks
        from dptrain.inference.trained import Trained

    console = ConsoleObserver(stderr=True)
    trained = Trained(options.run, settings, console, options.support)
    rows = write_blocks(options.output, *trained.blocks(options.input, **asked))
    console.line(f"Wrote {rows:,} rows to {options.output}")
    return 0


def explain(arguments: list[str]) -> int:
    """`dptrain explain`: print what each column of a table contributes, and write a page that plots it."""
    parser = _scoring_parser("explain", "Show what each column of a table contributes to the prediction.")
    parser.add_argument(
        "rest",
        nargs="*",
        default=[],
        metavar="INPUT",
        help=f"rows to take names and usual values from, outside epsilon; then {MOVABLE_HELP}",
    )
    parser.add_argument("-o", "--output", metavar="FILE.html", type=user_path, help="else RUN/explain.html")
    parser.add_argument("--score", metavar="COLUMN", help="the one score to show, such as p_bad")
    options = parser.parse_intermixed_args(arguments)
    rows, settings = _input_and_settings(options)
    page = options.output or options.run.path / "explain.html"
    check_page_output(options.run, page, [rows, options.support], settings.plain)
    with loading_libraries():
        from dptrain.inference.trained import Trained
        from dptrain.reports import effects_page

    trained = Trained(options.run, settings, ConsoleObserver(stderr=True), options.support)
    effects = trained.effects(rows, options.score)
    console = ConsoleObserver()
    header, ranked = effects_page.ranking(effects)
    console.line(effects_page.introduction(effects))
    console.table("What each column contributes", header, ranked[:_MOST_PRINTED])
    if len(ranked) > _MOST_PRINTED:
        console.line(f"The page lists {len(ranked) - _MOST_PRINTED:,} more columns.")
    coverage = effects_page.coverage(effects, trained.summary)
    if coverage.covered:  # Otherwise `effects` has already said why not.
        console.line(coverage.text)
    with writing(page):
        page.parent.mkdir(parents=True, exist_ok=True)
    write_whole(page, effects_page.page(effects, trained.summary))
    console.line(f"Wrote {page}")
    return 0


def generate(arguments: list[str]) -> int:
    """`dptrain generate`: complete each prompt of a file, or sample texts from none."""
    options = _generating_parser().parse_intermixed_args(arguments)
    decoding = Decoding(**{setting.name: getattr(options, setting.name) for setting in fields(Decoding)})
    prompts, settings = _input_and_settings(options)
    check_csv_output(options.run, options.output, [prompts], settings.plain)
    with loading_libraries():
        from dptrain.inference.predictions import write_predictions
        from dptrain.inference.trained import Trained

    console = ConsoleObserver(stderr=True)
    trained = Trained(options.run, settings, console)
    count = write_predictions(options.output, *trained.texts(prompts, decoding, options.prompt, options.keep))
    console.line(f"Wrote {count:,} texts to {options.output}")
    if trained.why_texts_not_covered(prompts) is None:  # Otherwise `texts` has already said why not.
        console.line(_guarantee_of_texts(trained.summary, prompted=prompts is not None))
    return 0


def _guarantee_of_texts(summary: dict[str, Any], prompted: bool) -> str:
    budget = f"epsilon {shown(summary['epsilon'])} at delta {summary['delta']:g}"
    sentences = [f"They carry the run's guarantee, as in its privacy.md: {budget} for one {summary['unit']}."]
    if prompted:
        sentences.append("They protect nothing about the prompts.")
    return " ".join(sentences)


def _generating_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "dptrain generate", description="Complete each prompt of a file, or sample --count texts from none."
    )
    parser.add_argument("run", metavar="RUN", type=RunFolder)
    parser.add_argument(
        "rest", nargs="*", default=[], metavar="INPUT", help=f"a file of prompts; then {MOVABLE_HELP}"
    )
    parser.add_argument("-o", "--output", metavar="FILE.csv", type=user_path, required=True)
    parser.add_argument(
        "--prompt", metavar="COLUMN", help="the column of prompts, if it is not the run's own"
    )
    parser.add_argument(
        "--keep", action="append", metavar="COLUMNS", help="columns of INPUT to write first, such as id,date"
    )
    for setting in fields(Decoding):
        kind = setting.metadata["kind"]
        parser.add_argument(
            flag(setting.name),
            type=kind,
            default=setting.default,
            metavar="N" if kind is int else "X",
            help=setting.metadata["help"],
        )
    return parser


def _scoring_parser(name: str, description: str) -> ArgumentParser:
    parser = ArgumentParser(f"dptrain {name}", description=description)
    parser.add_argument("run", metavar="RUN", type=RunFolder)
    parser.add_argument("--support", type=user_path, help="objective=meta: labelled rows to adapt to first")
    return parser


def _input_and_settings(options: Namespace) -> tuple[Path | None, ParsedSettings]:
    """The optional INPUT, and the run's settings with the overrides that follow it."""
    overrides = list(options.rest)
    rows = None
    if overrides and ("=" not in overrides[0] or user_path(overrides[0]).exists()):
        rows = user_path(overrides.pop(0))
    return rows, saved_settings(options.run.settings(), overrides, reading=True)
