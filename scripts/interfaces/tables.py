"""Tables: training beside DP-EBM, and scoring beside the run's ONNX file or a read and a forward pass.

Every contender has imported its libraries and worked once before it is timed, unless it is a new process.
"""

import warnings
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import dptrain
from interfaces import Cell, Reading, in_turns, python, seconds

FORWARD_ROWS = 1024  # at once, which is about the fastest for the default model
# What `dptrain predict` is held against: a new process that reads, runs the model and writes the scores.
PLAIN_SCORING = """
import sys, pandas, torch
model, inputs = torch.load(sys.argv[1], weights_only=False)
rows = pandas.read_parquet(sys.argv[2]) if sys.argv[2].endswith("parquet") else pandas.read_csv(sys.argv[2])
with torch.no_grad():
    scores = torch.cat([model(inputs).softmax(1) for _ in range(len(rows) // len(inputs))])
pandas.DataFrame(scores.numpy()).to_csv(sys.argv[3], index=False)
"""


def invented(rows: int, columns: int, seed: int = 0) -> pd.DataFrame:
    """Three columns of numbers to each of categories, and a label `y` on which the later ones act less."""
    effects = np.random.default_rng(0)
    random = np.random.default_rng(1 + seed)
    cells = {}
    odds = random.logistic(size=rows)
    for at in range(columns):
        if at % 4 == 3:
            names = np.array([f"g{number}" for number in range((2, 5, 12)[at // 4 % 3])], object)
            chosen = random.integers(len(names), size=rows)
            cells[f"group{at}"] = names[chosen]
            effect = effects.normal(size=len(names))[chosen]
        else:
            values = random.normal(size=rows)
            cells[f"x{at}"] = (50 + 10 * values).round(3)
            effect = effects.normal() * (values if at % 2 else np.abs(values) - 0.8)
        odds += effect / (1 + at / 5)
    return pd.DataFrame(cells | {"y": np.where(odds > 0, "yes", "no")})


def written(table: pd.DataFrame, path: Path) -> Path:
    if path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        options = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(pa.Table.from_pandas(table), path, options)
    return path


def train(path: Path, *settings: str) -> Path:
    """A run with the default settings, which gives all its files and holds out a fifth of the rows."""
    warnings.simplefilter("ignore")
    run = next(run for number in count() if not (run := path.with_name(f"run{number}")).exists())
    table = ["dataset=table", f"dataset.path={path}", "dataset.label=y", "dataset.user=row"]
    dptrain.run([*table, "privacy.epsilon=1", f"hydra.run.dir={run}", *settings])
    return run


def dp_ebm(path: Path):
    """It reads the file, is told each column's type and range for free, and also trains on four fifths."""
    from interpret.privacy import DPExplainableBoostingClassifier

    table = pd.read_csv(path)
    table = table.iloc[len(table) // 5 :]
    inputs = table.drop(columns="y")
    numbers = inputs.select_dtypes("number")
    model = DPExplainableBoostingClassifier(
        epsilon=1,
        delta=1e-5,
        feature_types=["continuous" if name in numbers else "nominal" for name in inputs],
        privacy_bounds={name: (numbers[name].min(), numbers[name].max()) for name in numbers},
    )
    return model.fit(inputs, table["y"])


def training(rows: int, columns: int, scale: int, folder: Path) -> Reading:
    from sklearn.metrics import roc_auc_score

    small = written(invented(5000, 4), folder / "small.csv")
    dp_ebm(small)
    train(small, "train.steps=3", "privacy.epsilon=2")
    path = written(invented(rows * scale, columns), folder / "table.csv")
    made = []
    ours = seconds(lambda: made.append(train(path)))
    theirs = seconds(lambda: made.append(dp_ebm(path)))
    run, peer = made
    test = invented(20_000, columns, seed=1)
    inputs = test.drop(columns="y")
    chances = (dptrain.load(run).predict(inputs)["p_yes"].fillna(0.5), peer.predict_proba(inputs)[:, 1])
    note = "AUROC {:.3f} and {:.3f}".format(*(roc_auc_score(test["y"], each) for each in chances))
    return Reading(ours, theirs, note=note)


def trained_on(columns: int, folder: Path) -> Path:
    return train(written(invented(10_000, columns), folder / "table.csv"), "train.steps=20")


def one_row(columns: int, as_frame: bool, scale: int, folder: Path) -> Reading:
    """Each call has other rows, of which some have rare values. onnxruntime gets its arrays ready-made."""
    import onnxruntime
    import torch

    run = trained_on(columns, folder)
    python("-m", "dptrain", "export", run, "-o", folder / "export")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # which would slow its rival
    session = onnxruntime.InferenceSession(folder / "export" / "model.onnx", options)
    new = invented(50 * scale, columns, seed=1).drop(columns="y")
    frames = [new.iloc[start : start + scale].copy() for start in range(0, len(new), scale)]
    feeds = [{name: frame[name].to_numpy() for name in frame} for frame in frames]
    requests = frames if as_frame else [frame.to_dict("records") for frame in frames]
    trained = dptrain.load(run)
    both = in_turns(
        lambda: [trained.predict(rows) for rows in requests],
        lambda: [session.run(None, feed) for feed in feeds],
        budget=2,
    )
    return Reading(both.ours / len(frames), both.theirs / len(frames))


def large_file(suffix: str, by_command: bool, scale: int, folder: Path) -> Reading:
    """The forward pass gets inputs that are ready-made, and in the cache."""
    import torch

    run = trained_on(20, folder)
    rows = 1_000_000 * scale
    path = written(invented(rows, 20, seed=1).drop(columns="y"), folder / f"new.{suffix}")
    trained = dptrain.load(run)
    inputs = torch.rand(FORWARD_ROWS, *trained.encoding.input_shape)
    if by_command:
        torch.save((trained.model, inputs), folder / "model.pt")
        return in_turns(
            lambda: python("-m", "dptrain", "predict", run, path, "-o", folder / "ours.csv"),
            lambda: python("-c", PLAIN_SCORING, folder / "model.pt", path, folder / "theirs.csv"),
            warm_up=0,
        )

    @torch.no_grad()
    def read_and_forward() -> None:
        read = pd.read_parquet if suffix == "parquet" else pd.read_csv
        for _ in range(len(read(path)) // FORWARD_ROWS):
            trained.model(inputs)

    return in_turns(lambda: trained.predict(path), read_and_forward)


ONNX = "its ONNX file"
FORWARD = "pandas' read and a forward pass"
SCRIPT = "a script that reads, runs the model and writes"
CELLS = [
    Cell("train_long", "300,000 rows of 20", "DP-EBM", 0.5, partial(training, 300_000, 20)),
    Cell("train_wide", "5,000 rows of 300", "DP-EBM", 0.5, partial(training, 5000, 300)),
    Cell("row_narrow", "a dict of 20", ONNX, 3, partial(one_row, 20, False)),
    Cell("row_narrow_frame", "a DataFrame's row of 20", ONNX, 3, partial(one_row, 20, True)),
    Cell("row_wide", "a dict of 400", ONNX, 3, partial(one_row, 400, False)),
    Cell("row_wide_frame", "a DataFrame's row of 400", ONNX, 3, partial(one_row, 400, True)),
    Cell("file_csv", "a million rows of 20", FORWARD, 1.5, partial(large_file, "csv", False)),
    Cell("file_parquet", "a million rows of 20", FORWARD, 1.5, partial(large_file, "parquet", False)),
    Cell("command_csv", "a million rows of 20", SCRIPT, 1.5, partial(large_file, "csv", True)),
    Cell("command_parquet", "a million rows of 20", SCRIPT, 1.5, partial(large_file, "parquet", True)),
]
