"""Finding a published dataset's files: dataset.path, the cache, the system, then a download."""

import os
import queue
import socket
import threading
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from dptrain.errors import DptrainError, brief

_SECONDS_TO_CONNECT = 3


@dataclass(frozen=True)
class Published:
    """How to recognise a published dataset's files, where to look for them, and how to download them."""

    name: str
    files: str  # what a user would have to fetch, in words
    found_in: Callable[[Path], bool]  # whether a folder or an archive holds the files
    url: str  # where torchvision downloads from
    download: Callable[[Path], object]  # into a folder
    subfolders: Sequence[str] = ()  # where downloads and archives leave the files
    system: Path | None = None  # where a package of the operating system puts them


def cache_folder(name: str) -> Path:
    """The folder that a dataset is downloaded to: dptrain/NAME under $XDG_CACHE_HOME or ~/.cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dptrain" / name


def locate(dataset: Published, path: str | None) -> Path:
    """The folder or archive that holds the dataset, which is downloaded if need be.

    If `path` is given, no other copy is ever used in its place.
    """
    if path is not None:
        if not Path(path).exists():
            raise DptrainError(f"dataset.path: no such file or folder: {path}")
        if place := _search(dataset, Path(path)):
            return place
        raise DptrainError(f"dataset.path: {path} does not hold {dataset.files}")
    cache = cache_folder(dataset.name)
    if place := _search(dataset, cache):
        return place
    if dataset.system and (place := _search(dataset, dataset.system)):
        return place
    advice = f"Put {dataset.files} in {cache}, or set dataset.path to their folder."
    if not _reachable(dataset.url):
        raise DptrainError(
            f"{dataset.name} is not on this machine, and its download site cannot be reached.\n{advice}"
        )
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / ".lock"):  # ranks and parallel jobs share one download
            dataset.download(cache)
    except (OSError, RuntimeError) as error:
        raise DptrainError(f"{dataset.name} could not be downloaded ({brief(error)}).\n{advice}") from error
    return locate(dataset, str(cache))


def _search(dataset: Published, root: Path) -> Path | None:
    places = [root, *(root / name for name in dataset.subfolders)]
    return next(filter(dataset.found_in, places), None)


def _reachable(url: str) -> bool:
    """Whether the host of `url`, or the proxy for it, accepts a connection within a few seconds.

    The attempt runs in a thread, because a DNS look-up has no time limit of its own.
    """
    scheme = urlsplit(url).scheme
    place = urlsplit(urllib.request.getproxies().get(scheme, url))
    answers: queue.Queue[bool] = queue.Queue()

    def connect() -> None:
        try:
            default_port = 443 if place.scheme == "https" else 80
            address = (place.hostname, place.port or default_port)
            socket.create_connection(address, _SECONDS_TO_CONNECT).close()
            answers.put(True)
        except OSError:
            answers.put(False)

    threading.Thread(target=connect, daemon=True).start()
    try:
        return answers.get(timeout=_SECONDS_TO_CONNECT)
    except queue.Empty:
        return False
