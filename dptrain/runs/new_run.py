"""Taking a folder for a new run, also under torchrun and after SLURM has started a job again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dptrain.config.loading import Settings
from dptrain.runs import restarts
from dptrain.runs.folder import RunFolder
from dptrain.world_size import rank_count


def leads() -> bool:
    """False in the processes of torchrun other than the first, which alone has a run folder."""
    return rank_count() == 1 or int(os.environ.get("RANK", 0)) == 0


def is_restart_of(settings: Settings, folder: RunFolder) -> bool:
    """Whether SLURM has started this job again, and the folder holds the run that it began."""
    return restarts.is_own(folder.path) and folder.holds(settings)


@contextmanager
def new_run(settings: Settings, folder: RunFolder, resumable: bool = False) -> Iterator[RunFolder | None]:
    """The locked folder of a new run, or None on a rank that does not lead.

    If the run is `resumable`, a job that SLURM has started again gets its own unfinished folder back.
    """
    if not leads():
        yield None
        return
    try:
        if resumable and is_restart_of(settings, folder) and not folder.summary.exists():
            with folder.locked():
                yield folder
        else:
            with folder.created(settings):
                if resumable:
                    restarts.claim(folder.path)
                yield folder
    finally:
        folder.remove_if_empty()
