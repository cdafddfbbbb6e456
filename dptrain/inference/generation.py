"""Writing texts with a finished language model. They depend on the weights and the prompts alone."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch

from dptrain.data.texts.sequences import PLAIN, Format
from dptrain.data.texts.tokenizing import quiet_transformers
from dptrain.errors import DptrainError
from dptrain.inference.decoding import Decoding
from dptrain.observer import Observer
from dptrain.privacy.randomness import generators_restored


class Writer:
    """A model of transformers with the format that it was trained on. `context` is the most that it reads."""

    def __init__(
        self, module: Any, format: Format, context: int | None, decoding: Decoding, observer: Observer
    ) -> None:
        self._module, self._format, self._context = module, format, context
        self._decoding, self._observer = decoding, observer
        self._seed = secrets.randbits(32) if decoding.seed is None else decoding.seed
        self._unfinished = 0

    def completions(self, prompts: Sequence[list[int]], where: Callable[[int], str]) -> list[str]:
        """One text for each prompt's tokens, in their order. `where` names a prompt in a message."""
        for row, prompt in enumerate(prompts):
            if self._room(prompt) < 1:
                raise DptrainError(
                    f"{where(row)}: the prompt has {len(prompt):,} tokens, and leaves no room for a "
                    f"completion in the {self._context:,} that the model reads"
                )
        # Prompts of like length go together, and only ones with the same room, so that none shortens another.
        order, size = (
            sorted(range(len(prompts)), key=lambda row: len(prompts[row])),
            self._decoding.batch_size,
        )
        groups = [list(rows) for _, rows in groupby(order, lambda row: self._room(prompts[row]))]
        batches = [rows[at : at + size] for rows in groups for at in range(0, len(rows), size)]
        texts = [""] * len(prompts)
        for rows in self._observer.progress(batches, "generating", len(batches)):
            for row, text in zip(rows, self._batch([prompts[row] for row in rows]), strict=True):
                texts[row] = text
        self._note_unfinished()
        return texts

    def samples(self, count: int) -> Iterator[str]:
        """That many texts from no prompt, each made as it is asked for."""
        if self._format.form != PLAIN:
            self._observer.note(
                "this run learned completions and not their prompts, so these are completions of an empty "
                "prompt. For a synthetic corpus, train on whole texts"
            )
        prompt, starts = self._format.prompt(""), range(0, count, self._decoding.batch_size)
        for start in self._observer.progress(starts, "generating", len(starts)):
            yield from self._batch([prompt] * min(starts.step, count - start))
        self._note_unfinished()

    def _room(self, prompt: list[int]) -> int:
        most = self._decoding.max_new_tokens
        return most if self._context is None else min(most, self._context - len(prompt))

    def _batch(self, prompts: list[list[int]]) -> list[str]:
        ends, longest = self._format.ends, max(map(len, prompts))
        padded = torch.tensor([[-1] * (longest - len(prompt)) + prompt for prompt in prompts])
        padded = padded.to(self._module.device)
        with self._generating(self._room(prompts[0])):
            found = self._module.generate(
                input_ids=padded.where(padded >= 0, ends[0]), attention_mask=(padded >= 0).long()
            )
        texts = []
        for prompt, new in zip(prompts, found[:, longest:].tolist(), strict=True):
            end = next((at for at, token in enumerate(new) if token in ends), None)
            self._unfinished += end is None
            texts.append(self._format.decoded(new[:end], after=prompt))
        return texts

    @contextmanager
    def _generating(self, room: int) -> Iterator[None]:
        """Our settings alone apply, and not those that were published with the model."""
        published, ends = self._module.generation_config, self._format.ends
        with quiet_transformers() as transformers, generators_restored(self._module.device):
            torch.manual_seed(self._seed)
            self._seed = int(torch.randint(2**32, ()))  # that of the next batch
            self._module.generation_config = transformers.GenerationConfig(
                max_new_tokens=room,
                eos_token_id=ends,
                pad_token_id=ends[0],
                **self._decoding.for_transformers(),
            )
            try:
                yield
            finally:
                self._module.generation_config = published

    def _note_unfinished(self) -> None:
        if self._unfinished:
            self._observer.note(
                f"{self._unfinished:,} text(s) had not ended at --max-new-tokens "
                f"{self._decoding.max_new_tokens}, or at the most that the model reads, and are cut there"
            )
