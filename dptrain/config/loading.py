"""From plain settings to a checked Config, and which settings of an existing run may still change."""

import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import Field, field, fields, is_dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dptrain.config.fields import path
from dptrain.config.schema import Config
from dptrain.errors import SettingError

# Nested plain values, holding only the keys that act under the chosen options. A run's config.yaml.
Settings = dict[str, Any]
Part = TypeVar("Part")

# Where the run happens and where its files now are. None of these bears on epsilon.
MOVABLE = (
    *("device.kind", "device.precision", "device.loss_scale"),
    *("train.chunk_size", "train.engine", "train.shard", "train.checkpoint_minutes", "train.tensorboard"),
    *("dataset.path", "dataset.test_path", "dataset.target", "compress.path", "privacy.account"),
    *("model.target", "model.weights", "model.checkpointing", "objective.target", "optimizer.target"),
)

# In a mapping: a quoted text, which stays as it is, or a bare key, which may hold commas.
_QUOTED_OR_KEY = re.compile(
    r"""(?<=[{\[,:])\s*(?:'[^']*'|"(?:\\.|[^"\\])*")"""
    r"""|(?<=[{,])\s*(?P<key>[^\s'"{}\[\],:](?:[^{}\[\],:]|,(?!\s*['"]))*?)\s*:"""
)


def _option_files() -> dict[str, dict[str, Traversable]]:
    groups = (group for group in files("dptrain.conf").iterdir() if group.is_dir())
    return {
        group.name: {option.name.removesuffix(".yaml"): option for option in group.iterdir()}
        for group in groups
        if not group.name.startswith("_")
    }


_OPTION_FILES = _option_files()
GROUPS = {group: sorted(options) for group, options in _OPTION_FILES.items()}


@cache
def option_defaults(group: str, option: str) -> dict[str, Any]:
    """The contents of conf/GROUP/OPTION.yaml, not to be changed."""
    if option not in GROUPS[group]:
        raise SettingError(f"{group}.kind={option} is not one of {', '.join(GROUPS[group])}")
    return yaml.safe_load(_OPTION_FILES[group][option].read_bytes())


def is_benchmark(dataset_kind: str) -> bool:
    """Whether it is one of the built-in datasets, which are public."""
    return option_defaults("dataset", dataset_kind)["suggests"].get("scope") == "training"


def option_keys(group: str, option: str) -> frozenset[str]:
    """The keys in conf/GROUP/OPTION.yaml."""
    return frozenset(option_defaults(group, option))


def _schema() -> Iterator[tuple[str, Field[Any]]]:
    for group in fields(Config):
        if is_dataclass(group.type):
            yield from ((f"{group.name}.{each.name}", each) for each in fields(group.type))
        elif group.name not in GROUPS:
            yield group.name, group
    # An objective's keys are known here from its file alone. It checks their values, with `parse_part`.
    for name in sorted({key for option in GROUPS["objective"] for key in option_keys("objective", option)}):
        yield f"objective.{name}", path() if name in ("target", "path") else field(metadata={"untyped": True})


KEYS = dict(_schema())


def flattened(settings: Settings) -> dict[str, Any]:
    """The settings by dotted key."""
    flat: dict[str, Any] = {}
    for group, values in settings.items():
        flat |= (
            {f"{group}.{key}": value for key, value in values.items()}
            if isinstance(values, dict)
            else {group: values}
        )
    return flat


def nested(flat: dict[str, Any]) -> Settings:
    """The settings by group, from the settings by dotted key."""
    settings: Settings = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (settings.setdefault(group, {}) if group else settings)[name] = value
    return settings


def unknown_key(key: str, known: list[str]) -> SettingError:
    """The error for a key that does not exist, with the nearest one that does."""
    same_name = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    close = same_name or difflib.get_close_matches(key, known, 1)
    return SettingError(
        f"{key} is not a setting; " + (f"did you mean {close[0]}?" if close else "--help lists them")
    )


def takes_list(key: str) -> bool:
    """Whether the schema declares a list for this key."""
    return str(KEYS[key].type).startswith("list")


def normalised(settings: Settings, typed_in: Path | None = None) -> Settings:
    """Paths made absolute, one value taken for a list of one, and a mapping given as text read.

    `typed_in` is the folder where the command was typed, if the process has since left it.
    """
    flat = flattened(settings)
    if typed_in and flat.get("model.name") and (folder := typed_in / str(flat["model.name"])).is_dir():
        flat["model.name"] = str(folder)
    for key, value in flat.items():
        if key not in KEYS:
            raise unknown_key(key, list(KEYS))
        if KEYS[key].metadata.get("path") and value is not None:
            flat[key] = _absolute(str(value), key.endswith(".target"), typed_in)
        elif takes_list(key) and isinstance(value, str | int | float):
            flat[key] = [value]
        elif isinstance(value, str) and value.startswith("{") and value.endswith("}"):
            flat[key] = _mapping(key, value)
        if takes_list(key) and isinstance(flat[key], dict):
            raise SettingError(f"{key} takes a list such as [a,b], not a mapping")
    return nested(flat)


def parse(settings: Settings) -> Config:
    """The settings as a Config, with every type and range checked."""
    for key in flattened(settings).keys() - KEYS.keys():
        raise unknown_key(key, list(KEYS))
    config = _typed(Config, settings, "")
    for key in flattened(settings):
        group, _, name = key.rpartition(".")
        if group != "objective":
            _check_value(key, getattr(getattr(config, group) if group else config, name), KEYS[key])
    _refuse_unused_settings(config)
    if config.train.shard:
        _refuse_unshardable_settings(config)
    return config


def parse_part(part: type[Part], group: str, values: dict[str, Any]) -> Part:
    """An instance of the dataclass `part` from the keys of a group, with every type and range checked."""
    declared = {each.name: each for each in fields(cast(Any, part))}
    values = dict(values)
    for name, value in values.items():
        if name not in declared:
            raise unknown_key(f"{group}.{name}", [f"{group}.{known}" for known in declared])
        listed = str(declared[name].type).startswith("list")
        if listed and isinstance(value, dict):
            raise SettingError(f"{group}.{name} takes a list such as [a,b], not a mapping")
        if listed and isinstance(value, str | int | float):
            values[name] = [value]
        elif not listed and isinstance(value, list) and len(value) == 1:
            values[name] = value[0]  # an override that Hydra cannot parse comes as a list
        elif not listed and isinstance(value, list):
            raise SettingError(f"{group}.{name} lists several values: add -m to sweep over them")
    built = _typed(part, values, f"{group}.")
    for name in values:
        _check_value(f"{group}.{name}", getattr(built, name), declared[name])
    return built


def refuse_changes(before: Settings, now: Settings, also_movable: tuple[str, ...] = ()) -> None:
    """Refuse any change to the settings of an existing run, but to those in MOVABLE and `also_movable`."""
    old, new = flattened(before), flattened(now)
    for key in sorted(old.keys() | new.keys()):
        # An account may move, but a run can neither join one later nor leave it.
        movable = key in MOVABLE + also_movable and (
            key != "privacy.account" or all((old.get(key), new.get(key)))
        )
        if key not in new or key not in old or (old[key] != new[key] and not movable):
            raise SettingError(
                f"{key.removesuffix('.kind')} cannot change in an existing run, "
                f"where it is {old.get(key, 'not set')}. A new run's epsilon adds to this one's.\n"
                f"These may change: device, {', '.join(MOVABLE[1:])}."
            )


def _typed(schema: type[Part], values: dict[str, Any], prefix: str) -> Part:
    try:
        return cast(Part, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values)))
    except OmegaConfBaseException as error:
        key = prefix + error.full_key if error.full_key else "a setting"
        raise SettingError(f"{key}: {str(error).splitlines()[0]}") from error


def _check_value(key: str, value: Any, declared: Field[Any]) -> None:
    options, limits = declared.metadata.get("options"), declared.metadata.get("range")
    if options and value not in options:
        raise SettingError(f"{key}={value} is not one of {', '.join(options)}")
    if limits is None or value is None:
        return
    for number in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    ):
        if key == "compress.percentile" and 1 < number <= 100:
            raise SettingError(
                f"{key} is the share kept, in (0, 1]: for {number:g}% write {key}={number / 100:g}"
            )
        if not isinstance(number, int | float) or number not in limits:
            raise SettingError(f"{key} must be {limits}, not {number}")


def _refuse_unused_settings(config: Config) -> None:
    """A setting either acts or is refused."""
    train, noise = config.train, config.noise
    reasons = {
        "noise.decay_rate does nothing without noise.decay=time, step or exp": (
            bool(noise.decay_rate) and noise.decay == "none"
        ),
        "noise.decay=step needs a noise.decay_rate below 1": noise.decay == "step"
        and (noise.decay_rate or 0) >= 1,
        "train.crop and train.flip do nothing without train.augmentations": (
            train.augmentations is None and (train.crop is not None or not train.flip)
        ),
        "device.loss_scale does nothing without device.precision=fp16": (
            config.device.loss_scale is not None and config.device.precision != "fp16"
        ),
        "clip.value replaces clip.norm: set one of them": config.clip.value is not None
        and config.clip.norm != 1,
        "compress=public needs public rows: set either compress.path or compress.dataset": (
            config.compress.kind == "public"
            and (config.compress.path is None) == (config.compress.dataset is None)
        ),
        "dataset.lengths does nothing without dataset.pad": bool(config.dataset.lengths)
        and not config.dataset.pad,
        "privacy.total does nothing without privacy.account, the file that keeps the balance": (
            config.privacy.total is not None and config.privacy.account is None
        ),
        "compress=mask needs compress.path": config.compress.kind == "mask" and config.compress.path is None,
    }
    for reason, applies in reasons.items():
        if applies:
            raise SettingError(reason)


def _refuse_unshardable_settings(config: Config) -> None:
    compress = config.compress
    reasons = {
        f"compress={compress.kind} chooses among the coordinates of whole tensors": (
            compress.kind not in ("none", "sample_topk", "topk")
        ),
        "compress.percentile and compress.error_feedback choose among the coordinates of whole tensors": (
            compress.kind == "topk" and (compress.percentile < 1 or compress.error_feedback)
        ),
        "your own optimizer or loop would need whole parameters": config.optimizer.kind == "custom",
        "objective=meta adapts a whole copy of the model to each task": config.objective.get("kind")
        == "meta",
    }
    for reason in filter(reasons.get, reasons):
        raise SettingError(f"train.shard=true leaves each rank a part of each tensor, and {reason}")


def _absolute(value: str, is_target: bool, typed_in: Path | None) -> str:
    place, colon, name = value.rpartition(":") if is_target else (value, "", "")
    if is_target and not place.endswith(".py"):
        return value
    file = Path(place).expanduser()
    if typed_in and ((typed_in / file).exists() or not file.exists()):
        file = typed_in / file
    return f"{file.absolute()}{colon}{name}"


def _mapping(key: str, text: str) -> Any:
    """{a b:[1,2],*.c:3}, whose keys Hydra's grammar would not take."""
    quoted = _QUOTED_OR_KEY.sub(
        lambda m: f"{json.dumps(m['key'], ensure_ascii=False)}: " if m["key"] else m[0], text
    )
    try:
        return yaml.safe_load(quoted)
    except yaml.YAMLError as error:
        raise SettingError(
            f"{key}: cannot read {text} as a mapping such as {{name:value,other:value}}"
        ) from error
