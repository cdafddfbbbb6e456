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
from dptrain.findings.about_scoring import EmptyPrompt, UnfinishedTexts
from dptrain.inference.decoding import Decoding
from dptrain.observer import Observer
from dptrain.privacy.randomness import generators_restored


class Writer:
    """A model of transformers with the format that it was trained on. `context` is the most that it reads."""

    def __init__(
        self, module: Any, format: Format, context: int | None, decoding: Decoding, observer: Observer
    ) -> None:
        self._module = module
        self._format = format
        self._context = context
        self._decoding = decoding
        self._observer = observer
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
        batches = self._batches(prompts)
        texts = [""] * len(prompts)
        for rows in self._observer.progress(batches, "generating", len(batches)):
            for row, text in zip(rows, self._complete([prompts[row] for row in rows]), strict=True):
                texts[row] = text
        self._note_unfinished()
        return texts

    def samples(self, count: int) -> Iterator[str]:
        """That many texts from no prompt, each made as it is asked for."""
        if self._format.form != PLAIN:
            self._observer.note(EmptyPrompt())
        prompt = self._format.prompt("")
        batch_size = self._decoding.batch_size
        starts = range(0, count, batch_size)
        for start in self._observer.progress(starts, "generating", len(starts)):
            yield from self._complete([prompt] * min(batch_size, count - start))
        self._note_unfinished()

    def _batches(self, prompts: Sequence[list[int]]) -> list[list[int]]:
        """The prompts' numbers, in batches of similar lengths.

        The prompts of a batch all leave the same room, so that a long one never shortens another's text.
        """
        size = self._decoding.batch_size
        by_length = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
        batches = []
        for _, group in groupby(by_length, key=lambda row: self._room(prompts[row])):
            rows = list(group)
            batches += [rows[start : start + size] for start in range(0, len(rows), size)]
        return batches

    def _room(self, prompt: list[int]) -> int:
        """The most tokens that its completion may have."""
        most = self._decoding.max_new_tokens
        return most if self._context is None else min(most, self._context - len(prompt))

    def _complete(self, prompts: list[list[int]]) -> list[str]:
        ends = self._format.ends
        longest = max(map(len, prompts))
        padded = torch.tensor([[-1] * (longest - len(prompt)) + prompt for prompt in prompts])
        padded = padded.to(self._module.device)
        with self._generating(self._room(prompts[0])):
            generated = self._module.generate(
                input_ids=padded.where(padded >= 0, ends[0]), attention_mask=(padded >= 0).long()
            )
        texts = []
        for prompt, new in zip(prompts, generated[:, longest:].tolist(), strict=True):
            end = next((at for at, token in enumerate(new) if token in ends), None)
            if end is None:
                self._unfinished += 1
            texts.append(self._format.decoded(new[:end], after=prompt))
        return texts

    @contextmanager
    def _generating(self, room: int) -> Iterator[None]:
        """Within this, only the Decoding applies, and not the settings that were published with the model."""
        published = self._module.generation_config
        ends = self._format.ends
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
            self._observer.note(UnfinishedTexts(self._unfinished, self._decoding.max_new_tokens))
