"""What `generate` does with a finished language model, and what it says of the texts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from dptrain.data.encoding import required
from dptrain.data.readers import corpus
from dptrain.data.source import Request
from dptrain.data.texts import tokenizing
from dptrain.data.texts.sequences import Format
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_scoring import PromptsFromOwnData, TextsOfUnprotectedRun
from dptrain.inference.additions import Kept
from dptrain.inference.decoding import Decoding
from dptrain.inference.generation import Writer
from dptrain.inference.given_data import RowReader
from dptrain.inference.predict_options import Options
from dptrain.objectives.objective import Prediction
from dptrain.reports.guarantee_record import Guarantee


@dataclass(frozen=True)
class Author:
    """Writes a run's texts. `module` builds the model, which is put off until the prompts have been read."""

    reader: RowReader
    request: Request
    guarantee: Guarantee
    text_format: Format
    module: Callable[[], nn.Module]

    def lines(
        self, prompts: Any, decoding: Decoding, column: str | None, keep: Any
    ) -> tuple[list[str], Iterable[Prediction]]:
        """The column names and the rows that `dptrain generate` writes."""
        if (prompts is None) == (decoding.count is None):
            raise DptrainError("give either an INPUT of prompts, or --count N to sample texts from no prompt")
        if (column or keep) and not isinstance(prompts, str | Path):
            raise DptrainError("--prompt and --keep name columns of an INPUT file, and there is none")

        note = self.reader.note
        if decoding.count is not None:
            samples = self._writer(decoding).samples(decoding.count)
            note(self._limits(prompts))
            return ["text"], ([text] for text in samples)
        layout = required(self.reader.encoding.layout)
        asked = corpus.read_prompts(self.request, self.text_format, layout, prompts, column)
        kept = Kept(Options.of(keep).keep, asked.grid, frame=None, taken=["text"])
        if asked.grid is not None:
            note(asked.grid.findings)
        note(kept.findings)
        texts = self._writer(decoding).completions(asked.tokens, asked.where)
        note(self._limits(prompts))
        return [*kept.columns, "text"], ([*kept.cells(row), text] for row, text in enumerate(texts))

    def why_not_covered(self, prompts: Any) -> Finding | None:
        """Why the texts for these prompts do not carry the run's guarantee, or None if they do."""
        if not self.guarantee.private:
            return TextsOfUnprotectedRun()
        dataset = self.request.dataset
        own_files = [Path(path).resolve() for path in (dataset.path, dataset.test_path) if path]
        if isinstance(prompts, str | Path) and Path(prompts).expanduser().resolve() in own_files:
            return PromptsFromOwnData()
        return None

    def _writer(self, decoding: Decoding) -> Writer:
        module = self.module()
        context = tokenizing.context_length(self.request.model)
        return Writer(module, self.text_format, context, decoding, self.reader.observer)

    def _limits(self, prompts: Any) -> list[Finding]:
        """Why the texts for these prompts have no guarantee, or what the run's guarantee leaves out."""
        if reason := self.why_not_covered(prompts):
            return [reason]
        return list(self.guarantee.earlier_training())
