"""Using a finished run: its weights, behind the preprocessing that it stored."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from dptrain.config.parsed import ParsedSettings
from dptrain.data.encoding import required
from dptrain.data.labels import Targets
from dptrain.data.readers import corpus, reader
from dptrain.data.records.grouped import refuse_tasks
from dptrain.data.rows import Rows
from dptrain.data.source import NewRows
from dptrain.data.texts.sequences import Format
from dptrain.devices import choose_device
from dptrain.errors import DptrainError
from dptrain.findings import Finding
from dptrain.findings.about_scoring import RowsLeftOut
from dptrain.gradients.checks.trials import trial
from dptrain.inference.additions import Kept, Lines
from dptrain.inference.decoding import Decoding
from dptrain.inference.explain.effects import PLOTS_IN_A_PAGE, column_effects
from dptrain.inference.given_data import RowReader, read_rows, without_unread
from dptrain.inference.given_groups import GivenGroups
from dptrain.inference.model_runner import ModelRunner
from dptrain.inference.predict_options import Options
from dptrain.inference.result_frame import as_data_frame
from dptrain.inference.scored_lines import NOT_SCORED, ScoredLines, own_columns
from dptrain.inference.texts import Author
from dptrain.models.model import Model
from dptrain.models.network import Network
from dptrain.models.preparation import Weights, restore_model
from dptrain.objectives import build_objective
from dptrain.objectives.objective import Prediction, Predictor
from dptrain.objectives.shared.passes import rows_at_once
from dptrain.objectives.shared.prediction_columns import PredictionColumns
from dptrain.observer import Observer
from dptrain.privacy.randomness import generators_restored
from dptrain.reports.effects_record import Effects, gaps, why_not_covered
from dptrain.reports.guarantee_record import Guarantee
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.moved import moves_explained
from dptrain.runs.saved_model import read_encoding, saved_weights

if TYPE_CHECKING:
    import pandas

    from dptrain.inference.few_rows import FewRows

_TABLE_INPUTS_AT_ONCE = 2**19


class Trained:
    """A finished run or an export, as `dptrain.load` returns it.

        trained = dptrain.load("run")
        scores = trained.predict("new.csv", keep="id")

    New rows go through the preprocessing that the run saved, so they are given in the form that it was
    trained on. Nothing here spends budget or changes the folder. The model is built when it is first needed.

    Bad input raises DptrainError. Each note that the command would print, such as one about a cell that
    could not be read, goes to the observer, and `dptrain.load` makes it a DptrainWarning.

    Attributes:
        summary: The contents of summary.json, with the guarantee and the test metrics.
        config: The run's settings.
        encoding: How rows become tensors. `encoding.outputs` names the classes, the labels or the targets.
    """

    def __init__(
        self,
        folder: RunFolder,
        settings: ParsedSettings,
        observer: Observer,
        support: Any = None,
        model: nn.Module | None = None,
    ) -> None:
        """Open the run in `folder`, with its `settings` as they apply now.

        `support` are labelled rows that a run with objective=meta adapts to before it predicts. `model` is
        the module of a run that was given one from Python, and it gets the run's weights.
        """
        if not folder.summary.exists():
            raise DptrainError(f"{folder.path} has not finished: dptrain resume continues it")
        self.summary = read_record(folder.summary)
        self.config = settings.config
        self._objective = build_objective(self.config.objective)
        self.encoding = read_encoding(folder)
        self._folder = folder
        self._settings = settings.plain
        self._observer = observer
        trained_with = folder.settings()["dataset"].get("groups")
        self._groups = GivenGroups.of(self.encoding, self.config.dataset.groups, trained_with)
        # The run's own test rows are read as in training, whichever groups are now asked for.
        as_trained = replace(self.config, dataset=replace(self.config.dataset, groups=trained_with))
        self._reader = RowReader(as_trained, self.encoding, observer, self._groups)
        self._support = support
        self._given_model = model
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
        """The predictions, as a DataFrame with the columns that `dptrain predict` writes.

        Args:
            rows: The path of a file or a folder, or data like the run's own. A run on a table or on text
                takes a DataFrame or a list of dicts, and one on text also a list of strings. A run on a
                Dataset takes a Dataset or a list of items. One on arrays or a benchmark takes an array.
            keep: The columns of `rows` to put first, such as an id.
            threshold: The probability from which a class is predicted. A number is for the yes of a pair
                such as no and yes, or for every label. A dict gives one for each name in it.
            reasons: For a table, how many of the columns that moved a row's score most to name.
            score: The score that `reasons` explain, such as "p_yes".

        Returns:
            One row for each of `rows`, in their order. It has the index of a DataFrame or a Series that was
            given. Kept cells and reasons are the scored people's own data, which epsilon does not cover.
            A row that cannot be read, or whose output is not finite, has NaN in place of its prediction.
            Only then is there a last column `not_scored`, which says why, and is empty for the other rows.
            If no row at all can be scored, that raises DptrainError.
        """
        import pandas

        options = Options.of(keep, threshold, reasons, score)
        frame = None
        if options.keep or not isinstance(rows, list):  # A list of dicts is read faster as it is.
            frame = self._reader.as_frame(rows)
        if frame is None:
            scored, kept = self._predictions(rows, options)
            blocks = [[*kept.columns_of(numbers), *columns] for numbers, columns in scored.blocks()]
            index = rows.index if isinstance(rows, pandas.Series) else None
            return as_data_frame(blocks, [*kept.columns, *scored.columns], index)

        # A frame without rows gets a blank one. So its columns are checked, and the types are the usual.
        rows = frame if len(frame) else frame.reset_index(drop=True).reindex([0])
        scored, kept = self._predictions(rows, options)
        result = as_data_frame([columns for _, columns in scored.blocks()], scored.columns, rows.index)
        if not len(frame):
            result = result.iloc[:0].set_axis(frame.index)
        for at, (name, place) in enumerate(zip(kept.columns, kept.places, strict=True)):
            result.insert(at, name, frame.iloc[:, place].array.copy())
        return result

    def stream(self, rows: Any, **options: Any) -> tuple[list[str], Iterator[Prediction]]:
        """As `predict`, for more predictions than fit in memory. The arguments are the same.

        Returns:
            The column names, and an iterator over each row's list of cells, which wait in a temporary file.
        """
        columns, blocks = self.blocks(rows, **options)
        return columns, chain.from_iterable(blocks)

    def blocks(self, rows: Any, **options: Any) -> tuple[list[str], Iterator[PredictionColumns]]:
        """As `stream`, with many rows at a time."""
        scored, kept = self._predictions(rows, Options.of(**options))
        blocks = (
            PredictionColumns(*kept.columns_of(numbers), *columns) for numbers, columns in scored.blocks()
        )
        return [*kept.columns, *scored.columns], blocks

    def evaluate(self, rows: Any = None) -> dict[str, Any]:
        """The exact metrics, as `dptrain evaluate` prints them. They have no noise, and are not private.

        Args:
            rows: Labelled rows, in any form that `predict` takes. Without them, the run's own test rows are
                read again, which an export cannot do.

        Returns:
            The number of `rows`, and each metric by its name in summary.json, such as "test_accuracy".
            If some rows could not be read or scored, or have no label that fits, `rows_left_out` counts them.
            Under dataset.groups, `test_groups` has a record for each group that has rows, with its `column`,
            `group`, `size` and metrics. `dptrain.load(RUN, ["dataset.groups=[sex]"])` asks for other groups.
        """
        request = self._reader.request(self._objective)
        if self._groups.other:
            refuse_tasks(request)
        if rows is None:
            test, groupings, about_groups = self._groups.divide(self._own_test_rows(), request)
            scored = torch.arange(len(test))
            counts = {"rows": len(test)}
            metrics = self._runner.metrics(test, scored)
        else:
            given = self._read(rows, labelled=True)
            total = len(given.rows) + self._reader.count_unlabelled(rows, self.predictor.objective, given)
            test, groupings, about_groups = self._groups.divide(given.rows, request)
            about_groups = [finding for finding in about_groups if finding not in given.findings]
            metrics, scored = self._runner.metrics_of_scored(test, read_rows(given))
            counts = {"rows": len(scored)}
            if len(scored) < total:
                counts["rows_left_out"] = total - len(scored)
                self._observer.note(RowsLeftOut(total - len(scored), total))
        self._reader.note(about_groups)
        if groupings:
            metrics["groups"] = self._runner.group_metrics(test, groupings, scored)
        return counts | {f"test_{name}": value for name, value in metrics.items()}

    def effects(self, rows: Any = None, score: str | None = None) -> Effects:
        """What each column of a table contributes to the prediction: the numbers behind `dptrain explain`.

        Each column is varied while the others are held at a reference row.

        Args:
            rows: Rows to take category names and usual values from. Epsilon does not cover the result then.
                Without them, only the weights and the saved preprocessing are used.
            score: The one score to show, such as "p_yes".

        Returns:
            A dict of JSON values, whose fields `dptrain.reports.effects_record.Effects` describes.
        """
        if self.encoding.table is None:
            raise DptrainError("explanations are of a table's columns, and this run is not on dataset=table")
        objective = self.predictor.objective
        network = self.predictor.network
        given = None
        if rows is not None:
            given = self._only_read(self._read(rows, labelled=False))
        with self._runner.running():
            effects = column_effects(objective, network, score, given, PLOTS_IN_A_PAGE)
        if effects is None:
            raise DptrainError(
                "this run's predictions are not finite numbers, so there is nothing to explain"
            )
        if self._support is not None:  # the model was adapted to rows, so they show in its effects
            effects["from_rows"] = True
        self._reader.note(gaps(effects))
        if reason := why_not_covered(effects, Guarantee.of(self.summary).private):
            self._observer.note(reason)
        return effects

    def generate(self, prompts: Any = None, prompt: str | None = None, **decoding: Any) -> list[str]:
        """The texts that a language model writes. They carry the run's guarantee, unless a warning says not.

        Args:
            prompts: The path of a file, a list of strings, or a list of conversations, each a list of
                messages. Without any, `count` texts are sampled from no prompt.
            prompt: The file's column of prompts, if it is not the run's own.
            **decoding: The other flags of `dptrain generate`, such as `count`, `max_new_tokens`,
                `temperature`, `beams` and `seed`. `dptrain.inference.decoding.Decoding` lists them.

        Returns:
            The completion of each prompt, without that prompt, or else the samples.
        """
        _, lines = self.texts(prompts, Decoding(**decoding), prompt)
        return [str(text) for (text,) in lines]

    def texts(
        self, prompts: Any, decoding: Decoding, column: str | None = None, keep: Any = None
    ) -> tuple[list[str], Iterable[Prediction]]:
        """As `generate`, but with the column names and the rows that `dptrain generate` writes."""
        return self._author.lines(prompts, decoding, column, keep)

    def why_texts_not_covered(self, prompts: Any) -> Finding | None:
        """Why the texts for these prompts do not carry the run's guarantee, or None if they do."""
        return self._author.why_not_covered(prompts)

    @cached_property
    def text_format(self) -> Format:
        """How a language model's texts become tokens. Any other run is refused."""
        if not self._objective.predicts_text:
            raise DptrainError("only a run with objective=causal_lm writes texts: use dptrain predict")
        return corpus.saved_format(self._reader.request(self._objective), self.encoding)

    @cached_property
    def predictor(self) -> Predictor:
        """The model with the objective that scores it. A meta-learned model is first adapted to `support`."""

        def read_support(objective: Targets, outputs: list[str]) -> Rows:
            return self._only_read(self._reader.read(self._support, objective, outputs, labelled=True)).rows

        module = self._model.forward or self._model.module
        network = Network(module, self.encoding, fitted=self._objective.has_own_loss)
        support = None if self._support is None else read_support
        with torch.no_grad(), trial(self._device), moves_explained(self._settings):
            return self._objective.predictor(network, self._device, self.config.dataset, support)

    @cached_property
    def _model(self) -> Model:
        config = self.config.model
        if self._given_model is None and config.kind == "custom" and config.target is None:
            raise DptrainError(
                "this run's model was given from Python, and a run folder holds no code: pass it again, as "
                "dptrain.load(RUN, model=...), or set model.target=FILE.py:NAME"
            )
        with generators_restored(), moves_explained(self._settings):
            # The export of a merged language model is a published model itself, with nothing more to load.
            is_published_model = config.name == str(self._folder.path.absolute())
            weights = Weights({}, [], "") if is_published_model else saved_weights(self._folder)
            model = restore_model(config, self.encoding, weights, self._given_model)
        (model.forward or model.module).to(self._device)
        return model

    @cached_property
    def _runner(self) -> ModelRunner:
        at_once = rows_at_once(self.encoding)
        if self.encoding.table is not None:  # Its model is small, so each call's own cost counts for more.
            at_once = max(at_once, min(_TABLE_INPUTS_AT_ONCE // math.prod(self.encoding.input_shape), 4096))
        at_once = self.config.train.chunk_size or at_once
        return ModelRunner(self.predictor, self._device, at_once, self._observer)

    @cached_property
    def _author(self) -> Author:
        request = self._reader.request(self._objective)
        return Author(self._reader, request, Guarantee.of(self.summary), self.text_format, lambda: self.model)

    @cached_property
    def _few_rows(self) -> "FewRows | None":
        if self.encoding.table is None:
            return None
        from dptrain.inference.few_rows import FewRows  # It needs pandas, and a file does not.

        predictor = self.predictor
        reader = replace(
            self._reader, encoding=replace(self.encoding, outputs=predictor.network.encoding.outputs)
        )
        return FewRows(reader, predictor.objective) if FewRows.suits(reader) else None

    @cached_property
    def _head(self) -> Predictor | None:
        """The predictor for what `_as_features` gives, if the model has such features and is run as it is."""
        model = self._model
        predictor = self.predictor
        is_as_built = predictor.network.module is (model.forward or model.module)
        if model.head is None or model.features_of_column is None:
            return None
        if not is_as_built or self._objective.has_own_loss:
            return None
        return replace(predictor, network=Network(model.head.eval(), predictor.network.encoding))

    def _as_features(self, given: NewRows) -> NewRows:
        features = required(self._model.features_of_column)(given.rows.inputs)
        return replace(given, rows=Rows.of(features))

    def _lines(self, predictor: Predictor, options: Options) -> Lines:
        with self._runner.running():
            return Lines(predictor, options)

    def _read(self, rows: Any, labelled: bool) -> NewRows:
        predictor = self.predictor
        return self._reader.read(rows, predictor.objective, predictor.network.encoding.outputs, labelled)

    def _only_read(self, given: NewRows) -> NewRows:
        if given.unread:
            self._observer.note(RowsLeftOut(len(given.unread), len(given.rows)))
        return without_unread(given)

    def _predictions(self, rows: Any, options: Options) -> tuple[ScoredLines, Kept]:
        lines = self._lines(self.predictor, options)
        given = None
        if not (options.reasons or isinstance(rows, str | Path)) and self._few_rows is not None:
            given = self._few_rows.read(rows)
        if given is None:
            given = self._read(rows, labelled=False)
            if not options.reasons and self._head is not None:
                given = self._as_features(given)
                lines = self._lines(self._head, options)
        taken = [*own_columns(given, lines), NOT_SCORED]
        kept = Kept(options.keep, given.grid, self._reader.as_frame(rows) if options.keep else None, taken)
        self._reader.note([*lines.findings, *kept.findings])
        scored = ScoredLines(self._runner, given, lines)
        self._reader.note(scored.findings)
        return scored, kept

    def _own_test_rows(self) -> Rows:
        if not self.predictor.has_test_rows:
            raise DptrainError(
                "name the labelled rows to test the adapted model on: "
                "dptrain evaluate RUN INPUT --support ROWS"
            )
        self._folder.refuse_export("test rows: name a labelled file, as in dptrain evaluate DIR INPUT")
        with moves_explained(self._settings):
            data = reader(self.config.dataset.kind).read(self._reader.request(self.predictor.objective))
            source = data.under(self.encoding.survey)
            _, test = source.encode(self.encoding)
        self._reader.note(source.findings)
        if test is None:
            raise DptrainError(
                "the run has no test rows: name a labelled file, as in dptrain evaluate RUN INPUT"
            )
        return test
