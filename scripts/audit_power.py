"""The audit's lower bound, verdict and time under each of several settings, as a Markdown table.

With --noise 0.6, a fault is planted: the mechanism adds 0.6 times the noise that its plan claims. With
--repeats, each audit is repeated with fresh keys, and the number that failed is the rate of accusations.
Times leave out the start of Python. Measure them alone on the machine.
"""

import argparse
import statistics
import time
from unittest import mock

from dptrain.allocator import keep_freed_memory
from dptrain.audit import attack
from dptrain.config.composition import composed
from dptrain.observer import Observer
from dptrain.privacy.noise import Independent

RULES = [f"clip={rule}" for rule in ("global", "per_layer", "automatic", "adaptive", "value")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=RULES, help="each is one audit's overrides, in quotes")
    parser.add_argument(
        "--noise", type=float, default=1.0, help="the share of the claimed noise that is added"
    )
    parser.add_argument("--repeats", type=int, default=1, help="audits of each setting")
    parser.add_argument("--canaries", type=int, default=attack.MOST_CANARIES, help="at most; 256 or more")
    options = parser.parse_args()
    keep_freed_memory()  # as the command does
    sound = Independent.add_to

    def scaled(self, total, scale):
        sound(self, total, scale * options.noise)

    print("| Settings | Claim | Median bound | Highest | Failed | Canaries | Method | Seconds |")
    print("|---" * 8 + "|")
    with (
        mock.patch.object(Independent, "add_to", scaled),
        mock.patch.object(attack, "MOST_CANARIES", options.canaries),
    ):
        for overrides in options.settings:
            print(row(overrides, options.repeats), flush=True)


def row(overrides: str, repeats: int) -> str:
    """One line of the table. The audits run on the CPU, whose source of noise is the one that is scaled."""
    settings, _ = composed(["device=cpu", *overrides.split()])
    start = time.perf_counter()
    summaries = [attack.run_audit(settings, Observer()) for _ in range(repeats)]
    seconds = (time.perf_counter() - start) / repeats
    bounds, first = [summary["epsilon_lower_bound"] for summary in summaries], summaries[0]
    cells = [
        f"`{overrides}`",
        "none" if first["epsilon"] is None else f"{first['epsilon']:.2f}",
        f"{statistics.median(bounds):.2f}",
        f"{max(bounds):.2f}",
        f"{sum(not summary['audit_passed'] for summary in summaries)} of {repeats}",
        f"{first['canaries']:,}",
        first["lower_bound_method"],
        f"{seconds:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    main()
