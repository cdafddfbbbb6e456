"""The sub-commands that write files for others to read: export and report."""

from argparse import ArgumentParser
from pathlib import Path

from dptrain.cli.arguments import user_path
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.startup import loading_libraries
from dptrain.config.composition import saved_settings
from dptrain.errors import DptrainError
from dptrain.runs.folder import RunFolder


def export(arguments: list[str]) -> int:
    """`dptrain export`: write what may be shared of a finished run."""
    parser = ArgumentParser(
        "dptrain export",
        description="Write what may be shared: weights, preprocessing, statement, model card and ONNX file.",
    )
    parser.add_argument("run", metavar="RUN", type=RunFolder)
    parser.add_argument(
        "overrides", nargs="*", default=[], help="settings that may change, such as model.target=FILE.py:NAME"
    )
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=Path, required=True, help="a new or empty folder"
    )
    parser.add_argument(
        "--adapter",
        action="store_true",
        help="of a language model, write its LoRA adapter, not the merged weights",
    )
    options = parser.parse_intermixed_args(arguments)
    settings = saved_settings(options.run.settings(), [*options.overrides, "device=cpu"], reading=True)
    with loading_libraries():
        from dptrain.inference.export.bundle import write_export
        from dptrain.reports.hand_over import limits, verdict

    console = ConsoleObserver()
    facts, files = write_export(options.run, settings, options.output.expanduser(), console, options.adapter)
    console.line(f"Wrote {options.output}: {', '.join(files)}")
    console.line(verdict(facts), "" if facts.summary["private"] else "bold red")
    for line in limits(facts):
        console.line(line, "yellow")
    return 0


def report(arguments: list[str]) -> int:
    """`dptrain report`: write report.html again."""
    parser = ArgumentParser("dptrain report", description="Write report.html for a finished run or a sweep.")
    parser.add_argument("folder", metavar="RUN_OR_SWEEP", type=user_path)
    parser.add_argument(
        "--smooth", type=float, default=0.0, metavar="DECAY", help="smooth the test curves; from 0 to below 1"
    )
    options = parser.parse_args(arguments)
    if not 0 <= options.smooth < 1:
        raise DptrainError(f"--smooth must be at least 0 and below 1, not {options.smooth}")
    with loading_libraries():
        from dptrain.runs.reporting import rewrite_page

    page = rewrite_page(options.folder, options.smooth)
    ConsoleObserver().line(f"Wrote {page}")
    return 0
