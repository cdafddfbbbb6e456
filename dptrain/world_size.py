"""How many ranks a launcher such as torchrun started. The command asks this before it loads torch."""

import os


def rank_count() -> int:
    """How many processes were started for this run. It is 1 without a launcher."""
    return int(os.environ.get("WORLD_SIZE", 1))
