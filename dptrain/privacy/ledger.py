"""The append-only record of the privacy budget that a run has spent.

A segment is a stretch of the run under one secret key; the start and each resume begin a new one. A line says
what its segment has cost so far, so only the last line of each segment counts. A line reaches the disk before
anything that depends on its steps is shown or written. It may pay for steps ahead; a later line of the
segment then gives back those that were not taken.

A release that is made once, such as the noised count, is a segment of its own, whose line holds its result
too. So no result exists without its charge, and a resumed run never draws one again.

The lines show when checkpoints were timed and where the run was stopped. So a finished run's ledger is
replaced by `Ledger.merged_text`, which has the same cost and shows neither.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from dptrain.errors import DptrainError, brief
from dptrain.privacy.charge import Charge, merged

FORMAT_VERSION = 1


class Release(NamedTuple):
    """The result of a release that is made once, as JSON values, and what it cost."""

    value: Any
    charges: list[Charge]


class Ledger:
    """A run's ledger file. Opening it reads any earlier segments and begins a new one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.steps = 0
        self.releases: dict[str, Release] = {}
        self._segments: dict[int, list[Charge]] = {}
        self._length = 0  # the bytes of the file's whole lines
        if path.exists():
            self._read(path)
        self.begin_segment()

    def begin_segment(self) -> None:
        """Make later charges go to a new segment, so that they add to the recorded ones and replace none."""
        self.segment = max(self._segments, default=-1) + 1

    @property
    def charges(self) -> list[Charge]:
        """Everything that the run has spent: the latest charges of every segment."""
        return [charge for charges in self._segments.values() for charge in charges]

    def charge(self, steps: int, charges: list[Charge]) -> None:
        """Record on disk that `steps` steps of the run are paid for, and this segment has cost `charges`."""
        self._record(steps, charges, {})

    def release(self, name: str, release: Release) -> None:
        """Record on disk the result of a release that is made once, with its cost."""
        self.begin_segment()
        self._record(self.steps, release.charges, {"release": name, "value": release.value})
        self.releases[name] = release
        self.begin_segment()

    def release_between_steps(self, name: str, release: Release) -> None:
        """As `release`, where the steps then go on under the same key, and so in the same segment."""
        segment_of_steps = self.segment
        self._segments.setdefault(segment_of_steps, [])
        self.release(name, release)
        self.segment = segment_of_steps

    def merged_text(self) -> str:
        """The contents of an equal ledger: a line for each release, and then one for all the rest."""
        lines = [
            _line(segment, self.steps, release.charges, {"release": name, "value": release.value})
            for segment, (name, release) in enumerate(self.releases.items())
        ]
        rest = self.charges
        for release in self.releases.values():
            for charge in release.charges:
                rest.remove(charge)
        lines.append(_line(len(lines), self.steps, merged(rest), {}))
        return "".join(f"{line}\n" for line in lines)

    def _record(self, steps: int, charges: list[Charge], release_fields: dict[str, Any]) -> None:
        try:
            self._append(self.path, _line(self.segment, steps, charges, release_fields))
        except OSError as error:
            raise DptrainError(f"cannot write {self.path}: {error.strerror or error}") from error
        self.steps = steps
        self._segments[self.segment] = charges

    def _append(self, path: Path, line: str) -> None:
        data = f"{line}\n".encode()
        with path.open("ab", buffering=0) as file:
            file.truncate(self._length)  # only ever cuts an unfinished line, on which nothing has depended
            try:
                written = 0
                while written < len(data):
                    written += file.write(data[written:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._length)
                raise
        self._length += len(data)

    def _read(self, path: Path) -> None:
        *whole_lines, _unfinished = path.read_bytes().split(b"\n")
        steps_of_segment: dict[int, int] = {}
        for number, line in enumerate(whole_lines, start=1):
            try:
                entry = json.loads(line)
                if entry["format_version"] > FORMAT_VERSION:
                    raise DptrainError(f"{path} was written by a newer dptrain: upgrade to open it")
                charges = [Charge(**charge) for charge in entry["charges"]]
                self._segments[entry["segment"]] = charges
                steps_of_segment[entry["segment"]] = entry["steps"]
                self.steps = max(0, *steps_of_segment.values())
                if "release" in entry:
                    self.releases[entry["release"]] = Release(entry["value"], charges)
            except (ValueError, KeyError, TypeError) as error:
                raise DptrainError(f"{path}, line {number}, is damaged ({brief(error)})") from error
            self._length += len(line) + 1


def _line(segment: int, steps: int, charges: list[Charge], release_fields: dict[str, Any]) -> str:
    entry = {
        "format_version": FORMAT_VERSION,
        "segment": segment,
        "steps": steps,
        "charges": [charge.as_json() for charge in charges],
    }
    return json.dumps(entry | release_fields)
