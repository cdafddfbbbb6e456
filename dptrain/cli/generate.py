"""The sub-command that writes texts with a finished language model."""

from argparse import ArgumentParser
from dataclasses import fields
from pathlib import Path
from typing import Any

from dptrain.cli.console import ConsoleObserver
from dptrain.cli.scoring import MOVED, check_csv_output, input_and_settings, user_path
from dptrain.cli.startup import loading_libraries
from dptrain.inference.decoding import Decoding, flag
from dptrain.reports.formatting import shown
from dptrain.runs.folder import RunFolder


def generate(arguments: list[str]) -> int:
    """`dptrain generate`: complete each prompt of a file, or sample texts from none."""
    parser = ArgumentParser(
        "dptrain generate", description="Complete each prompt of a file, or sample --count texts from none."
    )
    parser.add_argument("run", metavar="RUN", type=RunFolder)
    parser.add_argument(
        "rest", nargs="*", default=[], metavar="INPUT", help=f"a file of prompts; then {MOVED}"
    )
    parser.add_argument("-o", "--output", metavar="FILE.csv", type=user_path, required=True)
    parser.add_argument(
        "--prompt", metavar="COLUMN", help="the column of prompts, if it is not the run's own"
    )
    parser.add_argument(
        "--keep", action="append", metavar="COLUMNS", help="columns of INPUT to write first, such as id,date"
    )
    for each in fields(Decoding):
        kind, help = each.metadata["kind"], each.metadata["help"]
        parser.add_argument(
            flag(each.name), type=kind, default=each.default, metavar="XN"[kind is int], help=help
        )
    options = parser.parse_intermixed_args(arguments)
    decoding = Decoding(**{each.name: getattr(options, each.name) for each in fields(Decoding)})
    prompts, settings = input_and_settings(options)
    check_csv_output(options.run, options.output, [prompts], settings)
    with loading_libraries():
        from dptrain.inference.predictions import write_predictions
        from dptrain.inference.trained import Trained

    console = ConsoleObserver(stderr=True)
    trained = Trained(options.run, settings, console)
    count = write_predictions(options.output, *trained.texts(prompts, decoding, options.prompt, options.keep))
    console.line(f"Wrote {count:,} texts to {options.output}")
    data = [Path(path).resolve() for key in ("path", "test_path") if (path := settings["dataset"].get(key))]
    if not trained.summary["private"]:
        console.line("The run is NOT private, so these texts may repeat its training data.", "bold red")
    elif prompts is not None and prompts.resolve() in data:
        console.line("The prompts are the run's own data, so these texts are NOT private.", "bold red")
    else:
        console.line(_guarantee(trained.summary, prompted=prompts is not None))
    return 0


def _guarantee(summary: dict[str, Any], prompted: bool) -> str:
    from dptrain.reports.hand_over import earlier_training

    budget = f"epsilon {shown(summary['epsilon'])} at delta {summary['delta']:g}"
    return " ".join(
        [
            f"They carry the run's guarantee, as in its privacy.md: {budget} for one {summary['unit']}.",
            *["They protect nothing about the prompts."] * prompted,
            *earlier_training(summary),
        ]
    )
