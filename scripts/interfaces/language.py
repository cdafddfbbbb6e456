"""A language model's step: against Opacus, in the host's time, and in the engine's calls."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import contenders
import language_contenders as language
import torch
from language_contenders import ALL, BY_PERSON, DISTILGPT2, LORA, Case, Corpus

from interfaces import Cell, Reading, in_turns, medians

CPU = torch.device("cpu")
SMALL = {"model_type": "gpt2", "vocab_size": 8192, "n_embd": 256, "n_layer": 4, "n_head": 4}
# It has all of distilgpt2's layers, and so its operations, and next to none of its arithmetic.
NARROW = DISTILGPT2 | {"vocab_size": 64, "n_embd": 24}
TINY = NARROW | {"n_layer": 1, "n_embd": 8, "n_head": 1}
MOST_CALLS, STEPS_COUNTED = 12, 3


def written(folder: Path, sizes: dict, case: Case) -> Case:
    language.write_model(folder / "model", sizes)
    return language.on_written(folder / "model", sizes, case)


def against_opacus(scale: int, folder: Path) -> Reading:
    import opacus  # noqa: F401

    case = written(folder, SMALL, Case(ALL, [64], 32 * scale))
    steps = {name: language.build(name, case, CPU) for name in ("dptrain", "opacus:hooks", "opacus:ghost")}
    with suppress(Exception):  # this mode lacks some layers
        expanded = language.build("opacus:ew", case, CPU)
        expanded()
        steps["opacus:ew"] = expanded
    times = dict(zip(steps, medians(*steps.values(), budget=10 * scale), strict=True))
    ours, best = times.pop("dptrain"), min(times, key=times.__getitem__)
    return Reading(ours, times[best], note=f"{best.partition(':')[2]} mode, the best of {len(times)}")


def one_call(scale: int, folder: Path) -> Reading:
    """dptrain's time also holds the sampling and the noise."""
    case = written(folder, NARROW, Case(LORA, [8], 2 * scale))
    trainer = contenders.trainer_for(case, CPU, rows=case.batch)
    model, data = language.published(lora=True, source=case.name), case.data(case.batch, CPU)

    def plain() -> None:
        model.zero_grad()
        language.token_losses(model, *data, everywhere=True).mean().backward()

    with contenders.engine_calls(trainer) as calls:
        trainer.set_gradients()
    return replace(in_turns(trainer.set_gradients, plain, warm_up=10), note=f"{len(calls)} call")


def calls_a_step(case: Case) -> float:
    trainer = contenders.trainer_for(case, CPU)
    with contenders.engine_calls(trainer) as calls:
        for _ in range(STEPS_COUNTED):
            trainer.step()
    return len(calls) / STEPS_COUNTED


def corpus(scale: int, folder: Path) -> Case:
    return written(folder, TINY, Corpus(LORA, [48], 1000, texts=10_000 * scale))


def calls_with_rows(scale: int, folder: Path) -> Reading:
    return Reading(calls_a_step(corpus(scale, folder)), MOST_CALLS, "calls", "1,000 texts a step")


def calls_with_people(scale: int, folder: Path) -> Reading:
    rows = corpus(scale, folder)
    people = replace(rows, overrides=[*rows.overrides, BY_PERSON], batch=250)
    return Reading(
        calls_a_step(people), calls_a_step(rows), "calls", "250 people a step, of 4 texts on average"
    )


CELLS = [
    Cell("step", "32 rows of 64 tokens, 4 layers", "Opacus's fastest mode", 0.6, against_opacus),
    Cell("one_call", "2 rows, a narrow distilgpt2 with LoRA", "plain forward and backward", 2, one_call),
    Cell("calls_rows", "10,000 texts", "the most allowed", 1, calls_with_rows),
    Cell("calls_people", "10,000 texts", "rows as units", 1.5, calls_with_people),
]
