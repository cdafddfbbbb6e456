"""objective=causal_lm: predicting each token of a text, or of a completion, from the tokens before it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dptrain.data.encoding import Encoding, required
from dptrain.data.labels import Labels, Outputs
from dptrain.data.rows import INPUT, TARGET, Batch, Rows, Stored
from dptrain.data.texts.few_lengths import at_few_lengths
from dptrain.gradients.cutting import MANY_ROWS
from dptrain.metrics.common import Metrics, finite
from dptrain.metrics.estimates import Estimates
from dptrain.metrics.noised.noised_language import TOKENS, UNTRAINED, language_estimates, language_look
from dptrain.metrics.row_results import RowResults
from dptrain.models.network import Network
from dptrain.objectives.objective import Conflict, Prediction, Setup
from dptrain.objectives.shared.supervised_problem import SupervisedProblem
from dptrain.objectives.supervised import Supervised
from dptrain.privacy.tally import Tally

_ROWS_EACH_EPOCH = 256  # the test rows that are measured before the end
_UNUSED = ("label", "time", "classes", "features", "bounds")  # the keys of `dataset` that are refused


@dataclass
class CausalLanguageModel(Supervised):
    """A row's loss is the mean over its own learned tokens, so no row's length weighs on another."""

    @property
    def predicts_text(self) -> bool:
        """True: the text is its own label."""
        return True

    def conflicts(self) -> list[Conflict]:
        """Other models and datasets, and the settings of a label."""
        needs = "objective=causal_lm needs dataset=text and model=hf_lm"
        idle = "dataset.{} has no effect with objective=causal_lm, which learns dataset.text"
        return [
            Conflict("model.kind", lambda kind: kind == "hf_lm", needs),
            Conflict("dataset.kind", lambda kind: kind == "text", needs),
            Conflict("dataset.decimal", lambda mark: mark in (None, "auto"), idle.format("decimal")),
            *(Conflict(f"dataset.{key}", lambda value: value is None, idle.format(key)) for key in _UNUSED),
        ]

    def name_outputs(self, labels: Labels) -> Outputs:
        """None: they are the model's own vocabulary."""
        return Outputs([])

    def targets(self, labels: Labels, outputs: list[str]) -> None:
        """None: the reader makes them from the tokens."""

    def run(self, network: Network, batch: Batch) -> Tensor:
        """The loss at each position [rows, tokens], which is 0 where there is no target."""
        return network.module(batch[INPUT], batch[TARGET])

    def row_losses(self, network: Network, batch: Batch) -> Tensor:
        """Each row's mean cross-entropy over its learned tokens."""
        return self.run(network, batch).sum(1) / _token_counts(batch).clamp(min=1)

    def row_results(self, network: Network, batch: Batch) -> Batch:
        """Each row's loss now and before training, or NaN if it was not measured then, and its tokens."""
        losses = self.row_losses(network, batch)
        untrained = batch.get(UNTRAINED, torch.full_like(losses, math.nan))
        return {"loss": losses, UNTRAINED: untrained, TOKENS: _token_counts(batch)}

    def evaluate(self, network: Network, batches: Iterable[Batch], final: bool) -> Metrics:
        """The mean loss of a row, and the perplexity over all the learned tokens."""
        parts = []
        for batch in batches:
            results = self.row_results(network, batch)
            parts.append(torch.stack([results["loss"], results[UNTRAINED], results[TOKENS]]).cpu())
        losses, untrained_losses, tokens = torch.cat(parts, 1).double()
        metrics = {"loss": finite(float(losses.mean())), "perplexity": _perplexity(losses, tokens)}
        untrained_perplexity = _perplexity(untrained_losses, tokens)
        if untrained_perplexity is not None:
            metrics["untrained_perplexity"] = untrained_perplexity
        if final:
            metrics["perplexity_per_row"] = finite(float(losses.mean().exp()))
        return metrics

    def noised_metrics(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The perplexities per row, and those over all the tokens if the noise allows."""
        return language_estimates(results, encoding, tally)

    def noised_look(self, results: RowResults, encoding: Encoding, tally: Tally) -> Estimates:
        """The perplexity per row."""
        return language_look(results, encoding, tally)

    def columns(self, network: Network) -> list[str]:
        """How well the model predicts a row's own completion, and how many tokens that has."""
        return ["perplexity", "tokens"]

    def predict(self, network: Network, batch: Batch) -> list[Prediction]:
        """Each row's perplexity and its number of learned tokens. `dptrain generate` writes texts."""
        perplexities = self.row_losses(network, batch).exp()
        return torch.stack([perplexities, _token_counts(batch)], 1).tolist()

    def problem(self, setup: Setup) -> "LanguageProblem":
        """Check the model on synthetic rows, choose its engine, and measure it before any step."""
        synthetic_length = min(16, required(setup.encoding.language).window - 1)
        return LanguageProblem(self, replace(setup, lengths=[synthetic_length]))


class LanguageProblem(SupervisedProblem):
    """A language model, whose test rows are also measured before the first step.

    A test row costs a third of a training row or more, so only the last evaluation takes them all.
    """

    def __init__(self, objective: CausalLanguageModel, setup: Setup) -> None:
        super().__init__(objective, setup)
        if (setup.chunk_size or self.chunk_rows) >= MANY_ROWS:
            self.rows = at_few_lengths(self.rows, most=required(setup.encoding.language).window - 1)
        if self._test is not None:
            # A resumed run loads its checkpoint after this, so the weights are still the first ones.
            untrained = Stored(self._losses(self._test))
            self._test = replace(self._test, columns=self._test.columns | {UNTRAINED: untrained})

    @torch.no_grad()
    def _losses(self, rows: Rows) -> Tensor:
        losses = torch.empty(len(rows))
        chunks = list(rows.chunks(self.test_chunk_rows, self.chunk_length))
        for numbers in self._setup.progress(chunks, "untrained perplexity", len(chunks)):
            losses[numbers] = self._objective.row_losses(self.network, rows.take(numbers)).cpu()
        return losses

    def test_batches(self, rows: Rows, most: int | None, final: bool) -> Iterable[Batch]:
        """All the rows at the end, and before that a few, evenly spaced."""
        count = len(rows) if final else min(len(rows), _ROWS_EACH_EPOCH)
        chosen = torch.linspace(0, len(rows) - 1, count, dtype=torch.float64).round().long()
        chunks = list(rows.chunks(self.test_chunk_rows, self.chunk_length, chosen))
        return map(rows.take, self._setup.progress(chunks, "perplexity", len(chunks)))


def _token_counts(batch: Batch) -> Tensor:
    return (batch[TARGET] >= 0).sum(1).float()


def _perplexity(losses: Tensor, tokens: Tensor) -> float | None:
    """Over all the tokens, from each row's mean loss [rows] and its number of tokens [rows]."""
    return finite(float((losses @ tokens / tokens.sum()).exp()))


OBJECTIVE = CausalLanguageModel
