"""Knowing a job that SLURM has started again, and the folders that it began."""

import os
from pathlib import Path

from dptrain.files import write_whole, writing

JOB_FILE = "slurm_job.txt"


def restarts() -> int:
    """How often SLURM has started this job again, after a time limit, a pre-emption or a lost machine."""
    count = os.environ.get("SLURM_RESTART_COUNT", "")
    return int(count) if count.isdecimal() else 0


def claim(folder: Path) -> None:
    """Note which job begins the folder. Another job with the same settings may have other data or code."""
    if job := os.environ.get("SLURM_JOB_ID"):
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / JOB_FILE, job)
    elif (folder / JOB_FILE).exists():
        (folder / JOB_FILE).unlink()


def is_own(folder: Path) -> bool:
    """Whether this job has been started again, and began that folder."""
    file = folder / JOB_FILE
    return restarts() > 0 and file.is_file() and file.read_text() == os.environ.get("SLURM_JOB_ID")
