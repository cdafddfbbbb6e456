"""The cells of scripts/gpu_check.py, and the measurement of one contender on one of them."""

import gc
import statistics
import time
import traceback
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import contenders
import language_contenders as language
import torch
from contenders import Step
from language_contenders import ALL, BY_PERSON, LORA, Corpus
from torch.profiler import ProfilerActivity
from worker import Failure

from dptrain.errors import brief
from dptrain.privacy.noise import device_notes

NO_BF16 = Failure("no bf16")
FIXED_LENGTH_ONLY = Failure("-")  # our loops for Opacus take rows of one length
# The warm-up is for the optimizer's state, the allocator, and all that is compiled or chosen for each shape.
MOST_WARM_UP_STEPS, WARM_UP_SECONDS = 30, 4
# Steps are timed in blocks, so that the host can run ahead of the GPU as it does in training.
BLOCKS, MOST_STEPS_A_BLOCK, SECONDS_A_BLOCK, MOST_SECONDS = 5, 10, 0.4, 4
PROFILES = "profiles.txt"

MIXTRAL = {
    "model_type": "mixtral",
    "num_local_experts": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
}
MODELS = {
    "gpt2": language.DISTILGPT2 | {"n_layer": 12},
    "distilgpt2": language.DISTILGPT2,
    "mixtral": MIXTRAL
    | {"vocab_size": 32_000, "hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4},
}
_TINY_GPT2 = {"model_type": "gpt2", "vocab_size": 50, "n_embd": 8, "n_layer": 1, "n_head": 2}
_TINY_MIXTRAL = MIXTRAL | {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
}
TINY_MODELS = {"gpt2": _TINY_GPT2, "distilgpt2": _TINY_GPT2, "mixtral": _TINY_MIXTRAL}


@dataclass(frozen=True)
class Cell:
    about: str
    case: contenders.Case
    model: str | None = None  # its name in MODELS, if it is a language model


_IMAGE, _VIT = [3, 224, 224], ["model=vit", "model.patch=16", "model.heads=6"]
# Each fits a card of 16 GB.
CELLS = {
    "mlp": Cell("784-1000-10, 256 rows", contenders.CASES["mlp"]),
    "resnet18": Cell("ResNet-18, 128 images of 224", contenders.Case(["model=resnet18"], _IMAGE, 128)),
    "vit": Cell(
        "ViT-S/16, 64 images of 224",
        contenders.Case([*_VIT, "model.width=384", "model.depth=12"], _IMAGE, 64, precision="bf16"),
    ),
    "gpt2": Cell("GPT-2, 32 x 128 tokens", language.Case(ALL, [128], 32, precision="bf16"), "gpt2"),
    "lora_rows": Cell("distilgpt2, 1,000 texts", Corpus(LORA, [48], 1000, precision="bf16"), "distilgpt2"),
    "lora_people": Cell(
        "distilgpt2, 250 people", Corpus([*LORA, BY_PERSON], [48], 250, precision="bf16"), "distilgpt2"
    ),
    "experts": Cell("Mixtral of 86M, 256 texts", Corpus(ALL, [48], 256, precision="bf16"), "mixtral"),
}
_TINY_OVERRIDES = {"resnet18": ["model=lenet5"], "vit": [*_VIT, "model.width=12", "model.depth=1"]}


@dataclass(frozen=True)
class Figures:
    milliseconds: float
    host_milliseconds: float  # until the step returns, if it starts with an idle GPU
    megabytes: float | None  # of a GPU's memory
    calls: float | None  # of dptrain's engine, a step
    set_up_seconds: float  # making the rows and the model, and dptrain's checks
    first_seconds: float  # the first step
    engine: str = ""  # dptrain's, with its chunk size


def case_of(name: str, folder: Path, tiny: bool) -> contenders.Case:
    """`folder` is where `write_model` writes."""
    cell = CELLS[name]
    case = cell.case
    if tiny:
        shape = [3, 32, 32] if case.shape == _IMAGE else [min(case.shape[0], 6)]
        case = replace(case, overrides=_TINY_OVERRIDES.get(name, case.overrides), shape=shape, batch=6)
    if tiny and isinstance(case, Corpus):
        case = replace(case, texts=40)
    if cell.model is None:
        return case
    return language.on_written(folder / cell.model, (TINY_MODELS if tiny else MODELS)[cell.model], case)


def write_model(model: str, folder: Path, tiny: bool) -> None:
    language.write_model(folder / model, (TINY_MODELS if tiny else MODELS)[model])


def describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        return "Device: the CPU, at a tiny size. These figures say nothing about a GPU."
    card = torch.cuda.get_device_properties(device)
    free = torch.cuda.mem_get_info(device)[0]
    return (
        f"GPU: {card.name}, compute capability {card.major}.{card.minor}, "
        f"{free / 2**30:.1f} of {card.total_memory / 2**30:.1f} GB free, "
        f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    )


def describe_noise(device: torch.device) -> str:
    notes = device_notes(device) if device.type == "cuda" else ["It needs a GPU."]
    return " ".join(["Noise kernel: NOT in use.", *notes]) if notes else "Noise kernel: in use"


def measure(
    contender: str, case: contenders.Case, device: torch.device, profile_as: tuple[Path, str] | None = None
) -> Figures | Failure:
    """It raises an error only if the GPU is left unusable. `profile_as` is a folder and a heading."""
    on_gpu = device.type == "cuda"
    if on_gpu and case.precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return NO_BF16
    if contender.startswith("opacus") and isinstance(case, Corpus):
        return FIXED_LENGTH_ONLY
    try:
        return _figures(contender, case, device, profile_as)
    except torch.OutOfMemoryError:
        return Failure("out of memory")
    except Exception as error:
        traceback.print_exc()
        return Failure("fails", brief(error))
    finally:
        if on_gpu:
            torch.cuda.synchronize()
            gc.collect()
            torch.cuda.empty_cache()  # the next contender has another process


def _figures(
    contender: str, case: contenders.Case, device: torch.device, profile_as: tuple[Path, str] | None
) -> Figures:
    on_gpu = device.type == "cuda"
    torch.set_float32_matmul_precision("highest")  # as within dptrain's step
    torch.backends.cudnn.allow_tf32 = False
    left_over = torch.cuda.memory_allocated() if on_gpu else 0
    began, counting, engine = time.perf_counter(), nullcontext(), ""
    if contender == "dptrain":
        trainer = contenders.trainer_for(case, device)
        step, counting = trainer.step, contenders.engine_calls(trainer)
        engine = f"{trainer.problem.engine_name}, {trainer.problem.chunk_rows:,} rows"
    else:
        step = (language if isinstance(case, language.Case) else contenders).build(contender, case, device)
    set_up = time.perf_counter() - began
    if on_gpu:
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
    with counting as calls:
        warm_up = [_seconds(step, device, 1)]
        # A slow first step, which may compile kernels, does not use up the warm-up.
        while (
            on_gpu and len(warm_up) < MOST_WARM_UP_STEPS and sum(s for s, _ in warm_up[1:]) < WARM_UP_SECONDS
        ):
            warm_up.append(_seconds(step, device, 1))
    steps = max(1, min(int(SECONDS_A_BLOCK / warm_up[-1][0]), MOST_STEPS_A_BLOCK if on_gpu else 1))
    blocks = [warm_up[-1][0] * steps] if warm_up[-1][0] > MOST_SECONDS else []
    while len(blocks) < (BLOCKS if on_gpu else 1) and sum(blocks) < MOST_SECONDS:
        blocks.append(_seconds(step, device, steps)[0])
    figures = Figures(
        milliseconds=1000 * statistics.median(blocks) / steps,
        host_milliseconds=1000 * statistics.median(host for _, host in warm_up[len(warm_up) // 2 :]),
        megabytes=(torch.cuda.max_memory_allocated() - left_over) / 2**20 if on_gpu else None,
        calls=None if calls is None else len(calls) / len(warm_up),
        set_up_seconds=set_up,
        first_seconds=warm_up[0][0],
        engine=engine,
    )
    if profile_as is not None:
        _write_profile(step, device, figures, *profile_as)
    return figures


def _seconds(step: Step, device: torch.device, count: int) -> tuple[float, float]:
    """Until the device has finished `count` steps, and until the host has."""
    began = time.perf_counter()
    for _ in range(count):
        step()
    on_host = time.perf_counter() - began
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began, on_host


def _write_profile(step: Step, device: torch.device, figures: Figures, folder: Path, heading: str) -> None:
    """Add one step's operations to the folder's file, by the device's time and by the host's."""
    tables = ["The step is too slow to profile."]  # torch takes many times a step's time to sum its events
    if figures.host_milliseconds < 1500:
        activities, orders = [ProfilerActivity.CPU], ["self_cpu_time_total"]
        if device.type == "cuda":
            activities, orders = [*activities, ProfilerActivity.CUDA], ["self_device_time_total", *orders]
        with torch.profiler.profile(activities=activities) as profile:
            _seconds(step, device, 1)
        events = profile.key_averages()
        tables = [events.table(sort_by=order, row_limit=30, max_name_column_width=70) for order in orders]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / PROFILES).open("a") as file:
        print(f"# {heading}", figures, *tables, sep="\n", file=file)
