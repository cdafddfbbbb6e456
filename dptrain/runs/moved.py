"""Files that a saved run's settings name, and that are no longer where they were."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dptrain.config.known_keys import KEYS
from dptrain.config.loading import MOVABLE, Settings, flattened, nested
from dptrain.errors import DptrainError
from dptrain.files import level_dates
from dptrain.runs.folder import RunFolder

_PLACES = [key for key in MOVABLE if key in KEYS and KEYS[key].metadata.get("path")]


class _MayHaveMoved(DptrainError):
    """An error that already says how to give a file's new place."""


@contextmanager
def moves_explained(settings: Settings) -> Iterator[None]:
    """Adds the override that helps to an error about a file that the settings name and that is gone."""
    try:
        yield
    except _MayHaveMoved:
        raise
    except DptrainError as error:
        gone = _gone(settings)
        if not any(place in str(error) for place in gone.values()):
            raise
        overrides = " ".join(f"{key}={'FILE.py:NAME' if key.endswith('.target') else 'NEW'}" for key in gone)
        raise _MayHaveMoved(f"{error}\nIf it has moved, give its new place after RUN: {overrides}") from error


def remember_places(folder: RunFolder, settings: Settings) -> None:
    """Put the places that `settings` give in config.yaml, so that later commands need not repeat them."""
    saved = flattened(folder.settings())
    now = flattened(settings)
    moved = {key: now[key] for key in _PLACES if key in saved and now.get(key, saved[key]) != saved[key]}
    if moved or not folder.config.exists():
        began = (folder.config if folder.config.exists() else folder.plan).stat().st_mtime
        folder.write_settings(nested(saved | moved))
        level_dates([folder.config], began)  # the finished run's files all take this one's date


def _gone(settings: Settings) -> dict[str, str]:
    """By setting, each file or folder that does not exist. A module's name is no absolute path."""
    flat = flattened(settings)
    gone = {}
    for key in _PLACES:
        place = flat.get(key) or ""
        if key.endswith(".target"):
            place, _, _ = place.rpartition(":")
        if os.path.isabs(place) and not os.path.exists(place):
            gone[key] = place
    return gone
