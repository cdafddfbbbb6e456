"""Step time and peak memory of dptrain against plain PyTorch, Opacus and torch.func.

Each contender has a process of its own, and they take turns, so that the machine's drift hits all alike.
Run it alone on the machine, and trust its ratios more than its times.
"""

import argparse
import multiprocessing
import platform
import re
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

import architectures
import contenders
import language_contenders as language
import torch

CONTENDERS = ["plain", "tuned", "opacus:hooks", "opacus:ghost", "opacus:ew", "vmap", "dptrain"]
PRELOADED = ["contenders", "torch._dynamo", "torchvision"]
TENFOLD = "dptrain at ten times the batch"
CASES = contenders.CASES | architectures.CASES | language.CASES


def peak_megabytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def warm_up(step: contenders.Step) -> None:
    """Up to 30 steps or five seconds, in which kernels are compiled and shapes are recorded."""
    began = time.monotonic()
    for _ in range(30):
        step()
        if time.monotonic() - began > 5:
            return


def serve(pipe: Connection, name: str, model: str, device: torch.device) -> None:
    """Answers each request with the seconds of a step and the peak memory so far."""
    case = CASES[model]
    torch.optim.SGD([torch.zeros(1)])  # imports the rest of torch, which is no contender's own memory
    before = peak_megabytes(device)
    rows = {"dptrain": 4 * case.batch, TENFOLD: 40 * case.batch}.get(name, case.batch)
    data = 4 * rows * torch.Size(case.shape).numel() / 2**20
    try:
        if name == TENFOLD:
            step = contenders.dptrain(replace(case, batch=10 * case.batch), device)
        else:
            step = (language if model in language.CASES else contenders).build(name, case, device)
        warm_up(step)
        pipe.send(None)
        while pipe.recv():
            seconds = contenders.timed(step, device)
            pipe.send((seconds, peak_megabytes(device) - data, peak_megabytes(device) - data - before))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {str(error).splitlines()[0][:100]}")


def _context(device: torch.device) -> multiprocessing.context.BaseContext:
    return multiprocessing.get_context("forkserver" if device.type == "cpu" else "spawn")


def far_behind(name: str, samples: dict[str, list]) -> bool:
    """Whether a contender's first step took over a second, and over twice as long as dptrain's."""
    return samples[name][0][0] > max(1, 2 * samples["dptrain"][0][0])


def measure(
    model: str, names: list[str], device: torch.device, rounds: int
) -> dict[str, tuple[float, float, float]]:
    """For each contender: median milliseconds, peak megabytes less the data, and those above the imports."""
    context, workers, samples = _context(device), {}, {}
    for name in names:
        ours, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, name, model, device), daemon=True)
        process.start()
        theirs.close()
        if failure := ours.recv():
            print(f"{model}: {name} fails ({failure})", file=sys.stderr, flush=True)
        else:
            workers[name], samples[name] = (process, ours), []
    for turn in range(rounds):
        for name, (_, pipe) in workers.items():
            # Only memory is asked of the tenfold batch, and two rounds do for one that is far behind.
            if turn < 1 or (name != TENFOLD and (turn < 2 or not far_behind(name, samples))):
                for _ in range(min(10, 1 + int(0.3 / samples[name][0][0])) if samples[name] else 1):
                    pipe.send(True)
                    samples[name].append(pipe.recv())
                time.sleep(0.05)  # lets its threads stop spinning
    for process, pipe in workers.values():
        pipe.send(False)
        process.join()
    return {
        name: (1000 * statistics.median(s[0] for s in own), *own[-1][1:]) for name, own in samples.items()
    }


def report(model: str, results: dict[str, tuple[float, float, float]]) -> None:
    print(f"\n{model:32} {'ms a step':>10} {'peak MB':>9} {'above imports':>14}")
    for name, (milliseconds, peak, own) in results.items():
        print(f"  {name:30} {milliseconds:10.1f} {peak:9.0f} {own:14.0f}")
    ours = results["dptrain"]
    if modes := [name for name in results if name.startswith("opacus")]:
        best = min(modes, key=results.__getitem__)
        print(f"  faster than {best} by {results[best][0] / ours[0]:.2f}x")
    for name in ("plain", "tuned"):
        if name in results:
            speed, peak, own = (a / b for a, b in zip(ours, results[name], strict=True))
            print(
                f"  against {name}: time {speed:.2f}x, peak memory {peak:.2f}x ({own:.2f}x above the imports)"
            )
    if TENFOLD in results:
        print(f"  peak memory at ten times the batch: {results[TENFOLD][1] / ours[1] - 1:+.1%}", flush=True)


def report_noise(device: torch.device) -> None:
    weights = 1 << 20
    steps = contenders.noise_steps(weights, device)
    turns = [[contenders.timed(step, device) for step in steps] for _ in range(100)]
    ours, theirs = (1e9 * statistics.median(own) / weights for own in zip(*turns, strict=True))
    print(f"\nsecure noise {ours:.2f} ns a weight, normal_ {theirs:.2f}: {ours / theirs:.2f}x", flush=True)


def report_architectures(models: list[str], against: list[str], device: torch.device, rounds: int) -> None:
    """The second table. It has a process of its own, whose children need not import the libraries again."""
    multiprocessing.set_forkserver_preload([*PRELOADED, "opacus", "timm", "transformers.modeling_utils"])
    names = ["plain", *(name for name in against if name.startswith("opacus")), "dptrain"]
    print("\n| Model | Engine | Error | Plain, ms | dptrain | Over plain | Memory over plain | Opacus, ms |")
    ratios = []
    for model in models:
        results = measure(model, names, device, rounds)
        with ProcessPoolExecutor(1, _context(device)) as pool:
            engine, error = pool.submit(contenders.exactness, CASES[model], device).result()
        plain, ours = results.pop("plain"), results.pop("dptrain")
        best = min(results, key=results.__getitem__, default=None)
        opacus = f"{results[best][0]:,.0f} ({best.partition(':')[2]})" if best else "none"
        ratios.append(ours[0] / plain[0])
        times = f"{plain[0]:,.1f} | {ours[0]:,.1f} | {ratios[-1]:.2f}x"
        print(
            f"| {model} | {engine} | {error:.0e} | {times} | {ours[1] / plain[1]:.2f}x | {opacus} |",
            flush=True,
        )
    print(f"time over plain: median {statistics.median(ratios):.2f}x, largest {max(ratios):.2f}x")


def describe_machine(device: torch.device) -> str:
    details = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    processor = "".join(re.findall(r"model name\s*: (.*)", details)[:1]) or platform.processor()
    return (
        f"torch {torch.__version__}, {device}, {torch.get_num_threads()} threads of {processor} "
        f"({torch.backends.cpu.get_cpu_capability()})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # The language models need a download and half an hour, so they run only when named.
    everyday = [*contenders.CASES, *architectures.CASES]
    parser.add_argument("--models", nargs="+", default=everyday, choices=CASES)
    parser.add_argument(
        "--against", nargs="*", default=[*CONTENDERS[:-1], TENFOLD], choices=[*CONTENDERS, TENFOLD]
    )
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    print(describe_machine(options.device))
    multiprocessing.set_forkserver_preload(PRELOADED)
    for model in (model for model in options.models if model not in architectures.CASES):
        groups = [options.against]
        if model in language.CASES:  # together they would take over 23 GB, so each meets dptrain alone
            groups = [[name] for name in options.against if name in language.CONTENDERS] or [[]]
        for names in groups:
            try:
                report(model, measure(model, [*names, "dptrain"], options.device, options.rounds))
            except (EOFError, ConnectionError):
                sys.exit(f"{model}: a contender's process died, which usually means that memory ran out.")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as pool:
        pool.submit(report_noise, options.device).result()
        if stock := [model for model in options.models if model in architectures.CASES]:
            pool.submit(report_architectures, stock, options.against, options.device, options.rounds).result()


if __name__ == "__main__":
    main()
