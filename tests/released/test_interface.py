"""Every setting, command and flag of a release is still accepted."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from itertools import zip_longest

import pytest
import yaml
from recorded import records, succeeded
from support import assert_refused

RELEASES = [record for _, record in records("interface.json")]

NO_DATA = ["dataset.size=100", "train.batch_size=100", "train.steps=1"]


def for_each(cases):
    """`cases` are by name. Releases repeat most of each other, so each case stands for all that have it."""
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def option_rounds():
    """One command takes an option of every group, so a few commands go through them all."""
    common, groups = {}, defaultdict(lambda: defaultdict(dict))
    for record in RELEASES:
        common |= record["common"]
        for group, options in record["groups"].items():
            for name, keys in options.items():
                groups[group][f"{group}={name}"] |= keys
    rounds = [dict(filter(None, chosen)) for chosen in zip_longest(*map(dict.items, groups.values()))]
    return {
        ",".join(chosen): (
            list(chosen),
            common | {key: value for keys in chosen.values() for key, value in keys.items()},
        )
        for chosen in rounds
    }


def word_rounds():
    """Likewise one word for each key of one option."""
    by_option = defaultdict(lambda: defaultdict(set))
    for record in RELEASES:
        for key, words in record["words"].items():
            by_option[tuple(words["under"])][key] |= {f"{key}={word}" for word in words["values"]}
    rounds = [
        [*option, *filter(None, chosen)]
        for option, keys in by_option.items()
        for chosen in zip_longest(*map(sorted, keys.values()))
    ]
    return {",".join(overrides): overrides for overrides in rounds}


def flags_by_command():
    found = defaultdict(set)
    for record in RELEASES:
        for name, flags in record["commands"].items():
            found[name].update(flags)
    return found


def shown_settings(cli, *overrides):
    return yaml.safe_load(succeeded(cli(*overrides, "--cfg", "job", "--resolve")).out)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


@for_each(option_rounds())
def test_every_option_takes_its_keys(cli, case):
    options, values = case
    settings = shown_settings(cli, *options, *(f"{key}={json.dumps(value)}" for key, value in values.items()))
    chosen = {f"{group}.kind": name for group, name in (option.split("=") for option in options)}
    for key, value in (values | chosen).items():
        group, _, name = key.rpartition(".")
        assert (settings[group] if group else settings)[name] == value, key


@for_each(word_rounds())
def test_every_word_of_a_key_is_accepted(cli, case):
    noised = any(word.startswith(("noise=", "clip=")) for word in case)
    succeeded(cli("epsilon", *NO_DATA, *case, "noise.multiplier=50" if noised else "noise=none"))


def test_a_wrong_key_or_word_would_be_noticed(cli):
    assert_refused(cli("train.colour=red", "--cfg", "job"), "train.colour")
    assert_refused(cli("clip=global", "clip.quantile=0.5", "--cfg", "job"), "clip.quantile")
    assert_refused(cli("epsilon", *NO_DATA, "train.engine=steam"), "train.engine")


@for_each({name: name for record in RELEASES for name in record["experiments"]})
def test_every_experiment_composes(cli, case):
    assert shown_settings(cli, f"experiment={case}")["dataset"]["kind"] != "digits"


@for_each({name: (name, flags) for name, flags in flags_by_command().items()})
def test_every_command_has_its_flags(cli, case):
    name, flags = case
    usage = succeeded(cli(name, "--help")).out
    assert f"usage: dptrain {name}" in usage
    assert flags <= flags_in(usage)


def test_training_has_its_flags_and_names_the_commands(cli):
    # In a process of its own: --hydra-help sets logging up anew, which closes pytest's streams.
    listed = subprocess.check_output([sys.executable, "-m", "dptrain", "--hydra-help"], text=True)
    assert {flag for record in RELEASES for flag in record["flags"]} <= flags_in(listed)
    usage = succeeded(cli("--help")).out
    assert all(f"dptrain {name} " in usage for name in flags_by_command())
