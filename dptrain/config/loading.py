"""From plain settings to a checked Config, and which settings of an existing run may still change."""

from dataclasses import Field, fields
from operator import attrgetter
from typing import Any, TypeVar, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dptrain.config.conflicts import refuse_conflicts
from dptrain.config.known_keys import KEYS, unknown_key
from dptrain.config.schema import Config
from dptrain.errors import SettingError

# Nested plain values, as in a run's config.yaml. They hold only the keys that the chosen options have.
Settings = dict[str, Any]
Part = TypeVar("Part")

# Where the run happens and where its files now are. None of these bears on epsilon.
MOVABLE = (
    *("device.kind", "device.precision", "device.loss_scale"),
    *("train.chunk_size", "train.engine", "train.shard", "train.checkpoint_minutes", "train.tensorboard"),
    *("dataset.path", "dataset.test_path", "dataset.target", "compress.path", "privacy.account"),
    "dataset.workers",
    *("model.target", "model.weights", "model.checkpointing", "objective.target", "optimizer.target"),
)


def flattened(settings: Settings) -> dict[str, Any]:
    """The settings by dotted key."""
    flat: dict[str, Any] = {}
    for group, values in settings.items():
        if isinstance(values, dict):
            flat |= {f"{group}.{key}": value for key, value in values.items()}
        else:
            flat[group] = values
    return flat


def nested(flat: dict[str, Any]) -> Settings:
    """The settings by group, from the settings by dotted key."""
    settings: Settings = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        if group:
            settings.setdefault(group, {})[name] = value
        else:
            settings[name] = value
    return settings


def parse(settings: Settings) -> Config:
    """The settings as a Config. A wrong key, type, range or combination raises a SettingError."""
    keys = list(flattened(settings))
    for key in keys:
        if key not in KEYS:
            raise unknown_key(key, list(KEYS))
    config = _typed(Config, settings, "")
    for key in keys:
        if not key.startswith("objective."):  # an objective checks its own keys, with `parse_part`
            _check_value(key, attrgetter(key)(config), KEYS[key])
    refuse_conflicts(config)
    return config


def parse_part(part: type[Part], group: str, values: dict[str, Any]) -> Part:
    """An instance of the dataclass `part` from the keys of a group, with every type and range checked."""
    declared = {setting.name: setting for setting in fields(cast(Any, part))}
    values = dict(values)
    for name, value in values.items():
        if name not in declared:
            raise unknown_key(f"{group}.{name}", [f"{group}.{known}" for known in declared])
        takes_list = str(declared[name].type).startswith("list")
        if takes_list and isinstance(value, dict):
            raise SettingError(f"{group}.{name} takes a list such as [a,b], not a mapping")
        if takes_list and isinstance(value, str | int | float):
            values[name] = [value]
        elif not takes_list and isinstance(value, list) and len(value) == 1:
            values[name] = value[0]  # an override that Hydra cannot parse comes as a list
        elif not takes_list and isinstance(value, list):
            raise SettingError(f"{group}.{name} lists several values: add -m to sweep over them")
    built = _typed(part, values, f"{group}.")
    for name in values:
        _check_value(f"{group}.{name}", getattr(built, name), declared[name])
    return built


def refuse_changes(before: Settings, now: Settings, also_movable: tuple[str, ...] = ()) -> None:
    """Refuse any change to the settings of an existing run, but to those in MOVABLE and `also_movable`."""
    old = flattened(before)
    new = flattened(now)
    for key in sorted(old.keys() | new.keys()):
        may_change = key in MOVABLE + also_movable
        if key == "privacy.account" and not (old.get(key) and new.get(key)):
            may_change = False  # an account may move, but a run can neither join one later nor leave it
        if key not in new or key not in old or (old[key] != new[key] and not may_change):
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
    """Refuse a value outside the options or the range that its field declares; see fields.py."""
    options = declared.metadata.get("options")
    if options and value not in options:
        raise SettingError(f"{key}={value} is not one of {', '.join(options)}")
    limits = declared.metadata.get("range")
    if limits is None or value is None:
        return
    for number in _numbers_in(value):
        if key == "compress.percentile" and 1 < number <= 100:
            raise SettingError(
                f"{key} is the share kept, in (0, 1]: for {number:g}% write {key}={number / 100:g}"
            )
        if not isinstance(number, int | float) or number not in limits:
            raise SettingError(f"{key} must be {limits}, not {number}")


def _numbers_in(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [value]
