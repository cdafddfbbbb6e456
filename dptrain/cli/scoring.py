"""The sub-commands that run a finished model: evaluate, predict and explain."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dptrain.cli.console import ConsoleObserver
from dptrain.cli.startup import loading_libraries
from dptrain.config.composition import saved_settings
from dptrain.config.loading import Settings
from dptrain.errors import DptrainError
from dptrain.files import write_whole, writing
from dptrain.inference.predict_options import Options
from dptrain.runs.folder import RunFolder, refuse_inside_a_run

MOVED = "settings that may change, such as device=cpu or dataset.path=NEW"
_OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".tsv", ".json", ".jsonl", ".npy", ".npz", ".gz", ".zip")
_MOST_PRINTED = 30  # columns; the page lists all


def evaluate(arguments: list[str]) -> int:
    """`dptrain evaluate`: print a finished run's metrics as JSON."""
    parser = _using_a_run("evaluate", "Print a finished run's metrics as JSON. They are not private.")
    parser.add_argument(
        "rest",
        nargs="*",
        default=[],
        metavar="INPUT",
        help=f"labelled rows, else the test rows; then {MOVED}",
    )
    options = parser.parse_intermixed_args(arguments)
    rows, settings = input_and_settings(options)
    with loading_libraries():
        from dptrain.inference.trained import Trained

    trained = Trained(options.run, settings, ConsoleObserver(stderr=True), options.support)
    print(json.dumps(trained.evaluate(rows)))
    return 0


def predict(arguments: list[str]) -> int:
    """`dptrain predict`: write one prediction for each input row."""
    parser = _using_a_run("predict", "Write one prediction for each input row.")
    parser.add_argument(
        "input", metavar="INPUT", type=user_path, help="rows in the form that the run was trained on"
    )
    parser.add_argument("overrides", nargs="*", default=[], help=MOVED)
    parser.add_argument("-o", "--output", metavar="FILE.csv", type=user_path, required=True)
    parser.add_argument(
        "--keep", action="append", metavar="COLUMNS", help="columns of INPUT to write first, such as id,date"
    )
    parser.add_argument(
        "--threshold",
        action="append",
        metavar="[CLASS=]T",
        help="predict CLASS from a probability of T up; without CLASS, the second of two, or every label",
    )
    parser.add_argument(
        "--reasons", type=int, metavar="N", help="name the N columns that moved each row's score most"
    )
    parser.add_argument("--score", metavar="COLUMN", help="the score that --reasons explains, such as p_bad")
    options = parser.parse_intermixed_args(arguments)
    asked = {name: getattr(options, name) for name in ("keep", "threshold", "reasons", "score")}
    Options.of(**asked)
    settings = saved_settings(options.run.settings(), options.overrides, reading=True)
    check_csv_output(options.run, options.output, [options.input, options.support], settings)
    with loading_libraries():
        from dptrain.inference.predictions import write_predictions
        from dptrain.inference.trained import Trained

    console = ConsoleObserver(stderr=True)
    trained = Trained(options.run, settings, console, options.support)
    rows = write_predictions(options.output, *trained.stream(options.input, **asked))
    console.line(f"Wrote {rows:,} rows to {options.output}")
    return 0


def explain(arguments: list[str]) -> int:
    """`dptrain explain`: print what each column of a table contributes, and write a page that plots it."""
    parser = _using_a_run("explain", "Show what each column of a table contributes to the prediction.")
    parser.add_argument(
        "rest",
        nargs="*",
        default=[],
        metavar="INPUT",
        help=f"rows to take names and usual values from, outside epsilon; then {MOVED}",
    )
    parser.add_argument("-o", "--output", metavar="FILE.html", type=user_path, help="else RUN/explain.html")
    parser.add_argument("--score", metavar="COLUMN", help="the one score to show, such as p_bad")
    options = parser.parse_intermixed_args(arguments)
    rows, settings = input_and_settings(options)
    page = options.output or options.run.path / "explain.html"
    if rows or options.support:
        refuse_inside_a_run(page, f"a page made with {rows or options.support} is")
    _refuse_overwriting(options.run, page, [rows, options.support], settings)
    if page.suffix.lower() not in (".html", ".htm"):
        raise DptrainError(f"-o {page}: the explanation is a web page, so name it FILE.html")
    with loading_libraries():
        from dptrain.inference.trained import Trained
        from dptrain.reports import effects_page

    trained = Trained(options.run, settings, ConsoleObserver(stderr=True), options.support)
    found, console = trained.effects(rows, options.score), ConsoleObserver()
    header, ranked = effects_page.ranking(found)
    console.line(effects_page.introduction(found))
    console.table("What each column contributes", header, ranked[:_MOST_PRINTED])
    if len(ranked) > _MOST_PRINTED:
        console.line(f"The page lists {len(ranked) - _MOST_PRINTED:,} more columns.")
    for remark in effects_page.remarks(found):
        console.line(remark)
    coverage = effects_page.coverage(found, trained.summary)
    console.line(coverage.text, "" if coverage.covered else "bold red")
    with writing(page):
        page.parent.mkdir(parents=True, exist_ok=True)
    write_whole(page, effects_page.page(found, trained.summary))
    console.line(f"Wrote {page}")
    return 0


def user_path(text: str) -> Path:
    """A path as it was typed, with ~ for the home folder."""
    return Path(text).expanduser()


def _using_a_run(name: str, description: str) -> ArgumentParser:
    parser = ArgumentParser(f"dptrain {name}", description=description)
    parser.add_argument("run", metavar="RUN", type=RunFolder)
    parser.add_argument("--support", type=user_path, help="objective=meta: labelled rows to adapt to first")
    return parser


def input_and_settings(options: Namespace) -> tuple[Path | None, Settings]:
    """The optional INPUT, and the run's settings with the overrides that follow it."""
    rest = options.rest
    named = bool(rest) and ("=" not in rest[0] or user_path(rest[0]).exists())
    settings = saved_settings(options.run.settings(), rest[named:], reading=True)
    return user_path(rest[0]) if named else None, settings


def check_csv_output(run: RunFolder, output: Path, inputs: list[Path | None], settings: Settings) -> None:
    """Refuse a name that is another format's, or that of one of the `inputs`, the data or the run's files."""
    _refuse_overwriting(run, output, inputs, settings)
    if any(inputs):
        refuse_inside_a_run(output, f"the rows for {inputs[0]} are")
    if output.suffix.lower() in _OTHER_FORMATS:
        raise DptrainError(f"-o {output}: predictions are written as CSV, so name it FILE.csv")


def _refuse_overwriting(run: RunFolder, output: Path, inputs: list[Path | None], settings: Settings) -> None:
    data = [*inputs, *(settings["dataset"].get(key) for key in ("path", "test_path"))]
    own = [path for path in vars(run).values() if isinstance(path, Path)]
    if output.resolve() in {Path(path).resolve() for path in (*data, *own) if path}:
        raise DptrainError(f"-o {output} would overwrite the data or a file of the run: choose another name")
