"""Throughput of several single-thread ranks against one, on the 6-conv CNN.

    torchrun --nproc-per-node=2 scripts/bench_ranks.py

Rank 0 takes turns between a step alone and a step with all ranks, at the same total batch.
"""

import statistics

import contenders
import torch

from dptrain.distributed.ranks import joined

ROUNDS = 15


def main() -> None:
    torch.set_num_threads(1)
    case, device = contenders.CASES["six_conv"], torch.device("cpu")
    with joined(device) as ranks:
        together = contenders.trainer_for(case, device, ranks)
        alone = contenders.dptrain(case, device) if ranks.leads else lambda: None
        times = []
        for _ in range(ROUNDS + 1):
            one = contenders.timed(alone, device)
            ranks.from_leader(int)  # the others wait here, idle
            times.append((one, contenders.timed(together.step, device)))
    if ranks.leads:
        one, every = (statistics.median(column) for column in zip(*times[1:], strict=True))
        print(f"1 rank {one:.3f} s a step, {ranks.count} ranks {every:.3f} s: {one / every:.2f}x")
        print(f"each rank adds {4 * (together.layout.size + 1):,} bytes to one reduction a step")


if __name__ == "__main__":
    main()
