"""`dptrain check`, which shows how a run would read its data, and spends and saves nothing."""

from argparse import ArgumentParser
from functools import cache

from dptrain.cli.arguments import note_idle_settings
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.startup import loading_libraries
from dptrain.config.composition import composed
from dptrain.config.overrides import with_replacements
from dptrain.config.parsed import ParsedSettings
from dptrain.data.images.default_unit import with_default_unit


def check(arguments: list[str]) -> int:
    """`dptrain check`: the status is 1 if the run would stop."""
    parser = ArgumentParser(
        "dptrain check",
        description="Read the data as a run would, and show what it would do. Nothing is spent or saved. "
        "What is shown is exact, and so is only for whoever may see the data.",
    )
    parser.add_argument("overrides", nargs="*", help="as for training")
    options = parser.parse_args(arguments)

    @cache
    def compose(*added: str) -> tuple[ParsedSettings, str]:
        plain, place = composed(with_replacements(options.overrides, list(added)))
        return with_default_unit(ParsedSettings.of(plain)), place

    settings, _ = compose()  # A mistake in them is refused before the slow imports.
    with loading_libraries():
        from dptrain.reports.checkup import COLUMN_HEADER
        from dptrain.training.checking import check_with_remedies
        from dptrain.training.stages.specify_run import UserParts

    console = ConsoleObserver()
    verdict = check_with_remedies(lambda added: compose(*added), UserParts(), console.progress)
    checkup = verdict.last
    if verdict.needed:
        console.line("This is how the run would go with the settings to add, which are at the end.")
    if columns := checkup.column_rows():
        console.table("Columns", COLUMN_HEADER, columns)
    sections = {"Data": checkup.data_lines(), "Plan": checkup.plan_lines, "Outlook": checkup.outlook_lines()}
    for title, lines in sections.items():
        if lines:
            console.facts(title, lines)
    note_idle_settings(settings.plain, options.overrides, console)
    for finding in checkup.notes():
        console.note(finding)
    for stop in verdict.stops:
        console.line(f"Stop: {stop.message}", "red")
    for line in verdict.closing_lines():
        console.line(line, "bold")
    return 0 if verdict.passed else 1
