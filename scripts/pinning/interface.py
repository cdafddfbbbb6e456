"""The list of settings and commands."""

import re

import yaml

from pinning.commands import dptrain, write_json

UNLISTED_WORDS = {"dataset.separator": ["auto", "comma", "semicolon", "tab", "pipe", "space"]}


def settings(*overrides: str) -> dict:
    return yaml.safe_load(dptrain(*overrides, "--cfg", "job", "--resolve"))


def keys_of(group: str, values: dict) -> dict:
    return {f"{group}.{key}": value for key, value in values.items() if key not in ("kind", "suggests")}


def interface() -> None:
    usage, defaults = dptrain("--help"), settings()
    listed = re.search(r"GROUP=OPTION:\s+(.*?)\n\n", usage, re.DOTALL)[1]
    options = {group: names.split(", ") for group, names in yaml.safe_load(listed).items()}
    experiments = options.pop("experiment")
    groups = {
        group: {name: keys_of(group, settings(f"{group}={name}")[group]) for name in names}
        for group, names in options.items()
    }
    common = {}
    for key in sorted(defaults.keys() - groups.keys()):
        common |= keys_of(key, defaults[key]) if isinstance(defaults[key], dict) else {key: defaults[key]}

    # A key that takes one of a few words lists them when it is given another.
    owners = {key: [] for key, value in common.items() if isinstance(value, str)}
    for group, choices in groups.items():
        for name, keys in choices.items():
            words = [key for key, value in keys.items() if isinstance(value, str) and key != "model.name"]
            owners = {key: [f"{group}={name}"] for key in words} | owners
    words = {}
    for key, owner in sorted(owners.items()):
        if key in UNLISTED_WORDS:
            values = UNLISTED_WORDS[key]
        else:
            refusal = " ".join(dptrain("epsilon", *owner, f"{key}=other", status=1).split())
            values = refusal.split(" is not one of ")[1].split(", ")
        words[key] = {"under": owner, "values": values}

    commands = {}
    for name in re.findall(r"^ +dptrain ([a-z]+) ", usage, re.MULTILINE):
        commands[name] = sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", dptrain(name, "--help"))))
    flags = re.findall(r"^(--[\w,-]+) :", dptrain("--hydra-help"), re.MULTILINE)
    record = {"commands": commands, "flags": ",".join(flags).split(","), "experiments": experiments}
    write_json("interface.json", record | {"common": common, "groups": groups, "words": words})
