"""The sub-commands that show a budget and spend none: epsilon and budget."""

import json
from argparse import ArgumentParser

from dptrain.cli.arguments import WITHOUT_DATA_HELP, note_idle_settings, user_path
from dptrain.cli.console import ConsoleObserver
from dptrain.cli.startup import loading_libraries
from dptrain.config.composition import composed
from dptrain.config.parsed import ParsedSettings
from dptrain.data.images.default_unit import with_default_unit


def epsilon(arguments: list[str]) -> int:
    """`dptrain epsilon`: print the budget of a run, without training."""
    parser = ArgumentParser("dptrain epsilon", description="The budget of a run, without training.")
    parser.add_argument("overrides", nargs="*", help=WITHOUT_DATA_HELP)
    parser.add_argument(
        "--json", action="store_true", help="print the fields of summary.json that need no training"
    )
    options = parser.parse_intermixed_args(arguments)
    plain, _ = composed(options.overrides)
    settings = with_default_unit(ParsedSettings.of(plain))
    with loading_libraries():
        from dptrain.reports.facts import guarantee, plan_facts
        from dptrain.training.forecast import forecast

    plan, scope = forecast(settings, ConsoleObserver(stderr=True).progress)
    note_idle_settings(plain, options.overrides, ConsoleObserver(stderr=True))
    if options.json:
        print(json.dumps(guarantee(plan, plan.all_charges(), plan.steps, scope), indent=1))
    else:
        ConsoleObserver().facts("Plan", plan_facts(plan, plan.all_charges(), scope))
    return 0


def budget(arguments: list[str]) -> int:
    """`dptrain budget`: print what an account's runs have spent, and what is left."""
    parser = ArgumentParser(
        "dptrain budget", description="What the runs on an account have spent, and what is left."
    )
    parser.add_argument(
        "account", metavar="ACCOUNT", type=user_path, help="the file that privacy.account names"
    )
    parser.add_argument("--json", action="store_true", help="print the same as JSON")
    options = parser.parse_args(arguments)
    with loading_libraries():
        from dptrain.releases.account_file import read_account
        from dptrain.reports.account_table import balance_facts, runs_table

    balance = read_account(options.account).balance()
    if options.json:
        print(json.dumps(balance, indent=1))
    else:
        console = ConsoleObserver()
        console.table("Runs", *runs_table(balance))
        console.facts("Budget", balance_facts(balance))
    return 0
