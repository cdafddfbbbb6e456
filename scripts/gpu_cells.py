"""The models of scripts/gpu_check.py, and the measurement of one contender on one of them."""

import gc
import statistics
from dataclasses import dataclass
from pathlib import Path

import contenders
import language_contenders as language
import torch
from worker import Failure

from dptrain.config.overrides import quoted
from dptrain.data.texts.tokenizing import quiet_transformers
from dptrain.errors import brief
from dptrain.privacy.noise import device_notes

NO_BF16 = Failure("no bf16")
WARM_UP = 3  # steps, for the optimizer's state, the allocator, and kernels that are compiled or chosen
# Steps are timed in blocks, so that the host can run ahead of the GPU as it does in training.
BLOCKS, MOST_STEPS_A_BLOCK, SECONDS_A_BLOCK = 5, 10, 0.4


@dataclass(frozen=True)
class Figures:
    milliseconds: float
    megabytes: float | None  # of a GPU's memory


def cases(folder: Path, tiny: bool) -> dict[str, contenders.Case]:
    """Each fits a card of 16 GB. `folder` is where `write_gpt2` writes."""
    vit = ["model=vit", "model.patch=16", "model.heads=6"]
    gpt2 = [*language.SETTINGS, "model.tune=all", f"model.name={quoted(str(folder))}"]
    image = [3, 32, 32] if tiny else [3, 224, 224]
    # Every token has a loss, since dptrain would skip the logits of those that have none.
    text = {"name": str(folder), "vocabulary": _gpt2_sizes(tiny)["vocab_size"], "prompt": 0}
    if tiny:
        return {
            "ResNet-18": contenders.Case(["model=resnet18"], image, 2),
            "ViT": contenders.Case([*vit, "model.width=12", "model.depth=1"], image, 2),
            "GPT-2": language.Case(gpt2, [8], 2, **text),
        }
    return {
        "ResNet-18": contenders.Case(["model=resnet18"], image, 128),
        "ViT-S/16": contenders.Case([*vit, "model.width=384", "model.depth=12"], image, 64),
        "GPT-2 124M": language.Case(gpt2, [128], 32, **text),
    }


def write_gpt2(folder: Path, tiny: bool) -> None:
    """GPT-2 with random weights and made-up tokens, as a folder that model.name can name."""
    with quiet_transformers() as transformers:
        config = transformers.GPT2Config(**_gpt2_sizes(tiny), bos_token_id=0, eos_token_id=0)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        tokens = {str(at) if at else "<|endoftext|>": at for at in range(config.vocab_size)}
        transformers.GPT2Tokenizer(vocab=tokens, merges=[]).save_pretrained(folder)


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


def measure(contender: str, case: contenders.Case, device: torch.device) -> Figures | Failure:
    """It raises an error only if the GPU is left unusable to this process."""
    on_gpu = device.type == "cuda"
    if on_gpu and case.precision == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return NO_BF16
    try:
        return _figures(contender, case, device)
    except torch.OutOfMemoryError:
        return Failure("out of memory")
    except Exception as error:
        return Failure("fails", brief(error))
    finally:
        if on_gpu:
            torch.cuda.synchronize()


def _figures(contender: str, case: contenders.Case, device: torch.device) -> Figures:
    on_gpu = device.type == "cuda"
    torch.set_float32_matmul_precision("highest")  # as within dptrain's step
    torch.backends.cudnn.allow_tf32 = False
    if on_gpu:
        gc.collect()
        torch.cuda.empty_cache()  # dptrain chooses its chunk size from the free memory
    left_over = torch.cuda.memory_allocated() if on_gpu else 0
    if isinstance(case, language.Case):
        step = language.build(contender, case, device)
    elif contender == "dptrain":  # it gets just one batch of rows, so that each step samples all of them
        step = contenders.dptrain(case, device, rows=case.batch)
    else:
        step = contenders.build(contender, case, device)
    if on_gpu:
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
    *_, once = (contenders.timed(step, device) for _ in range(WARM_UP if on_gpu else 1))
    steps = max(1, min(int(SECONDS_A_BLOCK / once), MOST_STEPS_A_BLOCK if on_gpu else 1))

    def block() -> None:
        for _ in range(steps):
            step()

    seconds = (
        statistics.median(contenders.timed(block, device) for _ in range(BLOCKS if on_gpu else 1)) / steps
    )
    return Figures(
        1000 * seconds, (torch.cuda.max_memory_allocated() - left_over) / 2**20 if on_gpu else None
    )


def _gpt2_sizes(tiny: bool) -> dict[str, int]:
    return {"vocab_size": 50, "n_embd": 8, "n_layer": 1, "n_head": 2} if tiny else {"vocab_size": 50_257}
