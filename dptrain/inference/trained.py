"""Using a finished run: its weights, behind the preprocessing that it stored."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from dptrain.config.loading import Settings, parse
from dptrain.data.encoding import required
from dptrain.data.labels import Targets
from dptrain.data.readers import corpus, reader
from dptrain.data.records import frames
from dptrain.data.rows import Batch, Rows
from dptrain.data.source import NewRows, Request
from dptrain.data.texts import tokenizing
from dptrain.data.texts.sequences import Format
from dptrain.devices import choose_device
from dptrain.errors import DptrainError, brief
from dptrain.findings import Fault, raise_objections, to_show
from dptrain.formats.given_rows import GivenRows
from dptrain.formats.grid import NUMBER
from dptrain.gradients.checks.trials import trial
from dptrain.inference.additions import Kept, Lines
from dptrain.inference.decoding import Decoding
from dptrain.inference.explain.effects import PLOTS_IN_A_PAGE, column_effects
from dptrain.inference.generation import Writer
from dptrain.inference.predict_options import Options
from dptrain.inference.predictions import in_order
from dptrain.models.model import Model
from dptrain.models.network import Network
from dptrain.models.preparation import Weights, restore_model
from dptrain.objectives import build_objective
from dptrain.objectives.objective import Prediction, Predictor
from dptrain.objectives.shared.passes import LENGTH_FOR_PREDICTION, rows_at_once
from dptrain.observer import Observer
from dptrain.privacy.randomness import generators_restored
from dptrain.reports.effects_record import Effects
from dptrain.reports.wording import objections_worded
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.moved import moves_explained
from dptrain.runs.saved_model import read_encoding, saved_weights

if TYPE_CHECKING:
    import pandas


class Trained:
    """A finished run. `summary` is its summary.json; the model is built when it is first needed."""

    def __init__(
        self,
        folder: RunFolder,
        settings: Settings,
        observer: Observer,
        support: Any = None,
        model: nn.Module | None = None,
    ) -> None:
        if not folder.summary.exists():
            raise DptrainError(f"{folder.path} has not finished: dptrain resume continues it")
        self.summary = read_record(folder.summary)
        self._folder, self.config, self._observer = folder, parse(settings), observer
        self._objective, self.encoding = build_objective(self.config.objective), read_encoding(folder)
        self._settings, self._support, self._given = settings, support, model
        self._device = choose_device(self.config.device.kind)

    @property
    def model(self) -> nn.Module:
        """The plain module with the run's weights, in eval mode. It takes inputs as preprocessed."""
        return self._model.module

    def predict(
        self,
        rows: Any,
        keep: Any = None,
        threshold: float | str | Mapping[Any, float] | None = None,
        reasons: int | None = None,
        score: str | None = None,
    ) -> "pandas.DataFrame":
        """One row for each of `rows`, in their order, with the columns that `dptrain predict` writes.

        `rows` is the path of a file or a folder. It may also be a DataFrame or a list of dicts for a run on a
        table or on text, a list of strings for one on text, a Dataset or a list of items for one on a
        Dataset, and one array for one on arrays or a built-in dataset. The result has a DataFrame's index.
        The other arguments are the command's flags: `keep` lists columns, and `threshold` may be a dict.
        """
        import pandas

        frame = self._as_frame(rows)
        if frame is not None:
            # A frame without rows still has its columns checked, and gives the usual columns and types.
            rows = frame if len(frame) else frame.reset_index(drop=True).reindex([0])
        columns, numbered, kept = self._numbered(rows, Options.of(keep, threshold, reasons, score))
        lines = _sorted(numbered)
        if frame is None:
            lines = [[*kept.cells(row), *line] for row, line in enumerate(lines)]
            index = rows.index if isinstance(rows, pandas.Series) else None
            return pandas.DataFrame(lines, index, [*kept.columns, *columns])
        result = pandas.DataFrame(lines, columns=columns).iloc[: len(frame)].set_axis(frame.index)
        for at, (name, place) in enumerate(zip(kept.columns, kept.places, strict=True)):
            result.insert(at, name, frame.iloc[:, place].array.copy())
        return result

    def stream(self, rows: Any, **options: Any) -> tuple[list[str], Iterator[Prediction]]:
        """The column names, and each row's prediction as it is asked for. `options` are as in `predict`."""
        columns, numbered, kept = self._numbered(rows, Options.of(**options))
        lines = ([*kept.cells(row), *line] for row, line in enumerate(in_order(numbered)))
        return [*kept.columns, *columns], lines

    def generate(self, prompts: Any = None, prompt: str | None = None, **decoding: Any) -> list[str]:
        """A language model's completion of each of `prompts`, or without any, `count` texts that it samples.

        `prompts` is the path of a file, or a list of strings or of lists of messages. The other arguments
        are the flags of `dptrain generate`, such as `count`, `max_new_tokens`, `temperature` and `beams`.
        """
        return [str(text) for (text,) in self.texts(prompts, Decoding(**decoding), prompt)[1]]

    def texts(
        self, prompts: Any, decoding: Decoding, column: str | None = None, keep: Any = None
    ) -> tuple[list[str], Iterable[Prediction]]:
        """The column names and the rows that `dptrain generate` writes."""
        format, request = self.text_format, self._request(self._objective)
        if (prompts is None) == (decoding.count is None):
            raise DptrainError("give either an INPUT of prompts, or --count N to sample texts from no prompt")
        if (column or keep) and not isinstance(prompts, str | Path):
            raise DptrainError("--prompt and --keep name columns of an INPUT file, and there is none")

        def writer() -> Writer:
            return Writer(
                self.model, format, tokenizing.context_length(self.config.model), decoding, self._observer
            )

        if decoding.count is not None:
            return ["text"], ([text] for text in writer().samples(decoding.count))
        asked = corpus.read_prompts(request, format, required(self.encoding.layout), prompts, column)
        kept = Kept(Options.of(keep).keep, asked.grid, None, ["text"])
        for note in (*to_show(asked.grid.findings if asked.grid else []), *kept.findings):
            self._observer.note(note)
        texts = writer().completions(asked.tokens, asked.where)
        return [*kept.columns, "text"], ([*kept.cells(row), text] for row, text in enumerate(texts))

    @cached_property
    def text_format(self) -> Format:
        """How a language model's texts become tokens. Any other run is refused."""
        if not self._objective.predicts_text:
            raise DptrainError("only a run with objective=causal_lm writes texts: use dptrain predict")
        return corpus.saved_format(self._request(self._objective), self.encoding)

    def effects(self, rows: Any = None, score: str | None = None) -> Effects:
        """What `dptrain explain` shows, as reports/effects_record.py describes.

        With `rows`, the result is not private.
        """
        if self.encoding.table is None:
            raise DptrainError("explanations are of a table's columns, and this run is not on dataset=table")
        objective, network = self.predictor.objective, self.predictor.network
        given = (
            None if rows is None else self._read(rows, objective, network.encoding.outputs, labelled=False)
        )
        with self._running():
            found = column_effects(objective, network, score, given, PLOTS_IN_A_PAGE)
        if found is None:
            raise DptrainError(
                "this run's predictions are not finite numbers, so there is nothing to explain"
            )
        return found | {"from_rows": rows is not None or self._support is not None}

    def evaluate(self, rows: Any = None) -> dict[str, Any]:
        """The metrics, which are not private, on labelled rows such as a DataFrame, or on the test rows."""
        objective, network = self.predictor.objective, self.predictor.network
        if rows is not None:
            test: Rows | None = self._read(rows, objective, network.encoding.outputs, labelled=True).rows
        elif self.predictor.has_test_rows:
            self._folder.refuse_export("test rows: name a labelled file, as in dptrain evaluate DIR INPUT")
            with moves_explained(self._settings):
                found = reader(self.config.dataset.kind).read(self._request(objective))
                source = found.under(self.encoding.survey)
                _, test = source.encode(self.encoding)
            for note in to_show(source.findings):
                self._observer.note(note)
        else:
            raise DptrainError(
                "name the labelled rows to test the adapted model on: "
                "dptrain evaluate RUN INPUT --support ROWS"
            )
        if test is None:
            raise DptrainError(
                "the run has no test rows: name a labelled file, as in dptrain evaluate RUN INPUT"
            )
        with self._running():
            metrics = objective.evaluate(network, (batch for _, batch in self._batches(test)), True)
        return {"rows": len(test)} | {f"test_{name}": value for name, value in metrics.items()}

    @cached_property
    def _model(self) -> Model:
        config = self.config.model
        if self._given is None and config.kind == "custom" and config.target is None:
            raise DptrainError(
                "this run's model was given from Python, and a run folder holds no code: pass it again, as "
                "dptrain.load(RUN, model=...), or set model.target=FILE.py:NAME"
            )
        with generators_restored(), moves_explained(self._settings):
            # The export of a merged language model is a published model itself, with nothing more to load.
            whole = config.name == str(self._folder.path.absolute())
            weights = Weights({}, [], "") if whole else saved_weights(self._folder)
            model = restore_model(config, self.encoding, weights, self._given)
        (model.forward or model.module).to(self._device)
        return model

    @cached_property
    def predictor(self) -> Predictor:
        """The model with the objective that scores it."""

        def support(objective: Targets, outputs: list[str]) -> Rows:
            return self._read(self._support, objective, outputs, labelled=True).rows

        module = self._model.forward or self._model.module
        network = Network(module, self.encoding, fitted=self._objective.has_own_loss)
        with torch.no_grad(), trial(self._device), moves_explained(self._settings):
            return self._objective.predictor(
                network, self._device, self.config.dataset, None if self._support is None else support
            )

    def _numbered(
        self, rows: Any, options: Options
    ) -> tuple[list[str], Iterator[tuple[int, Prediction]], Kept]:
        """The column names, each prediction with its row's number in no set order, and the kept columns."""
        objective, network = self.predictor.objective, self.predictor.network
        with self._running():
            lines = Lines(self.predictor, options)
        found = self._read(rows, objective, network.encoding.outputs, labelled=False)
        columns = lines.columns if found.names is None else [*lines.columns, "file"]
        kept = Kept(options.keep, found.grid, self._as_frame(rows), columns)
        for note in (*lines.findings, *kept.findings):
            self._observer.note(note)

        def numbered() -> Iterator[tuple[int, Prediction]]:
            broken, predict = 0, lines.of(found)
            for numbers, batch in self._batches(found.rows):
                # This is left before yielding, or the caller's code would run without gradients.
                with self._running():
                    predicted = predict(numbers.tolist(), batch)
                broken += sum(map(_is_broken, predicted))
                for number, line in zip(numbers.tolist(), predicted, strict=True):
                    yield number, line if found.names is None else [*line, found.names[number]]
            if broken:
                self._observer.note(
                    f"{broken} rows have no prediction: the model's output for them is not finite"
                )

        return columns, numbered(), kept

    def _as_frame(self, rows: Any) -> "pandas.DataFrame | None":
        """The rows as a DataFrame, if they are given as one to a run that finds its inputs in columns."""
        in_columns = self.encoding.layout is not None and not isinstance(rows, str | Path)
        return frames.as_frame(rows) if in_columns else None

    def _request(self, objective: Targets) -> Request:
        config, progress = self.config, self._observer.progress
        return Request(config.dataset, config.model, objective, progress, self.encoding)

    def _read(self, rows: Any, objective: Targets, outputs: list[str], labelled: bool) -> NewRows:
        kind = self.config.dataset.kind
        if not isinstance(rows, str | Path) and not getattr(reader(kind), "TAKES_GIVEN_ROWS", False):
            raise DptrainError(
                f"a run on dataset={kind} reads new rows from a file or a folder: give its path"
            )
        if (frame := self._as_frame(rows)) is not None:
            spellings = self.encoding.spellings
            comma = self.config.dataset.decimal == "comma" or spellings.get(NUMBER)
            rows = frames.as_grid(frame, self.encoding, labelled, bool(comma))
        source = Path(rows).expanduser() if isinstance(rows, str | Path) else GivenRows(rows)
        encoding = replace(self.encoding, outputs=outputs)
        with objections_worded():
            found = reader(kind).read_new(self._request(objective), encoding, source, labelled)
            raise_objections(found.findings, [Fault.LOSS])
        for note in to_show(found.findings):
            self._observer.note(note)
        return found

    def _batches(self, rows: Rows) -> Iterator[tuple[torch.Tensor, Batch]]:
        at_once = self.config.train.chunk_size or rows_at_once(self.encoding)
        chunks = replace(rows, device=self._device).in_chunks(at_once, LENGTH_FOR_PREDICTION)
        return iter(self._observer.progress(chunks, "predicting", math.ceil(len(rows) / at_once)))

    @contextmanager
    def _running(self) -> Iterator[None]:
        self.predictor.network.module.eval()
        try:
            with torch.no_grad(), trial(self._device):
                yield
        except (RuntimeError, IndexError) as error:
            raise DptrainError(f"the model fails on these rows ({brief(error)})") from error


def _sorted(numbered: Iterator[tuple[int, Prediction]]) -> list[Prediction]:
    return [line for _, line in sorted(numbered, key=lambda pair: pair[0])]


def _is_broken(line: Prediction) -> bool:
    return line == [""] or any(isinstance(cell, float) and not math.isfinite(cell) for cell in line)
