"""Settings that do nothing beside the others that were chosen."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from dptrain.config.loading import GROUPS, Settings, flattened, option_defaults
from dptrain.config.schema import EACH_ROW

Flat = Mapping[str, Any]
_SUGGESTED = object()  # the default of a setting that the model or the dataset suggests


@dataclass(frozen=True)
class _Rule:
    """The `keys` do nothing if the setting `cause` has a value for which `holds` is true."""

    keys: tuple[str, ...]
    cause: str
    holds: Callable[[Any], bool]
    reason: str


def _equal(*values: Any) -> Callable[[Any], bool]:
    return lambda value: value in values


def _keys(group: str, names: str) -> tuple[str, ...]:
    return tuple(f"{group}.{name}" for name in names.split())


_OF_THE_NOISE = (
    *_keys("noise", "decay decay_rate"),
    *("privacy.delta", "privacy.scope", "optimizer.floor", "optimizer.shrinkage", "clip.count_share"),
)
_OF_THE_GATES = _keys("objective", "prune_start prune_end budget_penalty gate_l1 gate_scale")
# A run with one of these goes ahead, with a note.
_NOTED = (
    _Rule(
        _keys("compress", "error_feedback refresh rows path dataset"),
        "compress.percentile",
        _equal(1),
        "compress.percentile=1 keeps every coordinate",
    ),
    _Rule(_OF_THE_NOISE, "noise.kind", _equal("none"), "noise=none adds no noise"),
    _Rule(_OF_THE_NOISE, "noise.multiplier", _equal(0), "noise.multiplier=0 adds no noise"),
    _Rule(("noise.decay",), "noise.decay_rate", _equal(0), "noise.decay_rate is 0"),
    _Rule(
        (*_keys("noise", "decay decay_rate"), "optimizer.schedule"),
        "train.steps",
        _equal(1),
        "the run has one step",
    ),
    _Rule(("train.epochs",), "train.steps", bool, "train.steps gives the length of the run"),
    _Rule(
        _keys("optimizer", "momentum beta2 floor weight_decay shrinkage schedule warmup_steps"),
        "optimizer.lr",
        _equal(0),
        "optimizer.lr=0 moves no weight",
    ),
    _Rule(
        _keys("objective", "cg_steps cg_damping cg_tolerance"),
        "objective.first_order",
        bool,
        "objective.first_order=true skips the solve",
    ),
    _Rule(_OF_THE_GATES, "objective.kernel_budget", _equal(1), "objective.kernel_budget=1 prunes nothing"),
)
# A single run with one of these is refused. A job of a sweep leaves it out, if it acts in another job.
_REFUSED = (
    _Rule(("noise.decay_rate",), "noise.decay", _equal("none"), "noise.decay is none"),
    _Rule(("privacy.epsilon",), "noise.kind", _equal("none"), "noise=none adds no noise"),
    _Rule(("privacy.epsilon",), "noise.multiplier", _equal(0), "noise.multiplier=0 adds no noise"),
    _Rule(_keys("train", "crop flip"), "train.augmentations", _equal(None), "train.augmentations is not set"),
    _Rule(("device.loss_scale",), "device.precision", _equal("fp32", "bf16"), "device.precision is not fp16"),
    _Rule(("dataset.lengths",), "dataset.pad", _equal(None), "dataset.pad is not set"),
    _Rule(("dataset.features",), "model.kind", _equal("hf_text"), "model=hf_text brings its own tokens"),
    _Rule(("dataset.test_share",), "dataset.test_path", bool, "dataset.test_path gives the test rows"),
    _Rule(("model.rank",), "model.tune", _equal("head", "bias", "all"), "model.tune is not lora"),
    _Rule(
        _keys("objective", "ways queries train_classes test_classes rotate episodes"),
        "dataset.user",
        lambda user: user not in (None, EACH_ROW),
        "with dataset.user a task is a person's rows",
    ),
)
# The settings whose value decides whether another is refused.
CAUSES = frozenset(rule.cause for rule in _REFUSED)


def idle_notes(settings: Settings, typed: Collection[str] = ()) -> list[str]:
    """A note for the settings that were chosen and do nothing, for settings that `parse` accepts.

    A setting counts as chosen if its key is among `typed`, or if it differs from its default.
    """
    flat = flattened(settings)
    reasons = _reasons(_NOTED, flat) | _reasons_of_several_causes(flat)
    by_reason: dict[str, list[str]] = {}
    for key, reason in reasons.items():
        if flat.get(key) is not None and (key in typed or default(key, flat) not in (flat[key], _SUGGESTED)):
            by_reason.setdefault(reason, []).append(key)
    if flat.get("compress.percentile") == 1 and flat["compress.kind"] != "topk":  # which is the default
        reason = "compress.percentile=1 keeps every coordinate"
        by_reason[reason] = [f"compress={flat['compress.kind']}", *by_reason.get(reason, [])]
    return [
        f"{' and '.join(keys)} {'does' if len(keys) == 1 else 'do'} nothing: {reason}."
        for reason, keys in by_reason.items()
    ]


def why_refused(key: str, flat: Flat) -> str | None:
    """Why a single run with the settings `flat` would refuse `key` as doing nothing; None if it would not."""
    group, name = key.split(".")[:2] if "." in key else ("", key)
    option = flat.get(f"{group}.kind")
    if option in GROUPS.get(group, []) and name not in option_defaults(group, option):
        return f"{group}={option} has no such setting"
    return _reasons(_REFUSED, flat).get(key)


def default(key: str, flat: Flat) -> Any:
    """The value in conf/ of a key that the options chosen in `flat` have."""
    group, _, name = key.partition(".")
    value = (option_defaults(group, flat[f"{group}.kind"]) if group in GROUPS else _root()[group]).get(name)
    return _SUGGESTED if str(value).startswith("${") else value


@cache
def _root() -> Settings:
    return yaml.safe_load(files("dptrain.conf").joinpath("config.yaml").read_bytes())


def _reasons(rules: tuple[_Rule, ...], flat: Flat) -> dict[str, str]:
    return {
        key: rule.reason
        for rule in rules
        if rule.cause in flat and rule.holds(flat[rule.cause])
        for key in rule.keys
    }


def _reasons_of_several_causes(flat: Flat) -> dict[str, str]:
    steps, warmup = flat.get("train.steps"), flat.get("optimizer.warmup_steps")
    cases = {
        ("optimizer.schedule", "optimizer.warmup_steps lasts for the whole run"): (
            isinstance(steps, int) and isinstance(warmup, int) and warmup >= steps
        ),
        ("train.augmentations", "with train.crop=0 and train.flip=false all views are the same"): (
            flat.get("train.crop") == 0 and not flat.get("train.flip")
        ),
        ("objective.proximal", "the pull back begins at the second inner step, and there is no solve"): (
            flat.get("objective.first_order") and flat.get("objective.inner_steps") == 1
        ),
        ("dataset.statistics_share", "texts need statistics only for a regression label"): (
            flat.get("dataset.kind") == "text"
            and flat.get("objective.kind") in ("classification", "multilabel", "causal_lm")
        ),
    }
    return {key: reason for (key, reason), holds in cases.items() if holds}
