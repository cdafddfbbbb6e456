"""dptrain against DP-EBM and against scikit-learn without privacy, on public tables.

    pip install ".[compare]"
    python scripts/compare_tables.py --data FOLDER [privacy.scope=training ...]

dptrain is told only the label, and that the unit is a row, as it is for DP-EBM. DP-EBM is given each column's
type and range for free. Each run has a split of its own, which all the methods share. UCI Adult is left out
unless FOLDER has adult/adult.data.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from public_tables import HELD_OUT, TUNING, Table, split
from sklearn import ensemble, linear_model, metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dptrain


# Each method returns the test rows' predictions: [rows], or [rows, classes] in the classes' sorted order.
def with_dptrain(table, train, test, options):
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv", index=False)
        test.to_csv(f"{folder}/test.csv", index=False)
        settings = [
            f"dataset.path={folder}/train.csv",
            f"dataset.label={table.label}",
            "dataset.test_share=0",
            "dataset.user=row",
        ]
        settings += [
            f"privacy.epsilon={options.epsilon}",
            "dataset.header=true",
            f"hydra.run.dir={folder}/run",
        ]
        dptrain.run(["dataset=table", *settings, *["objective=regression"] * table.regression, *options.set])
        found = dptrain.load(f"{folder}/run").predict(f"{folder}/test.csv")
    found = found.fillna(found.mean(numeric_only=True))  # a row whose score is withheld gets the mean one
    if table.regression:
        return found["prediction"].to_numpy()
    names = [f"p_{name}".lower() for name in np.unique(train[table.label])]
    # A class that few rows have may get no output.
    return found.rename(columns=str.lower).reindex(columns=names, fill_value=0.0).to_numpy()


def with_dp_ebm(table, train, test, options):
    from interpret.privacy import DPExplainableBoostingClassifier, DPExplainableBoostingRegressor

    if not table.regression and train[table.label].nunique() > 2:
        return None  # it takes two classes at most
    inputs = train.drop(columns=table.label)
    numbers = inputs.select_dtypes("number")
    given = {
        "epsilon": options.epsilon,
        "delta": 1e-5,
        "feature_types": ["continuous" if name in numbers else "nominal" for name in inputs],
        "privacy_bounds": {name: (numbers[name].min(), numbers[name].max()) for name in numbers},
    }
    labels = train[table.label]
    model = (
        DPExplainableBoostingRegressor(
            **given, privacy_target_min=labels.min(), privacy_target_max=labels.max()
        )
        if table.regression
        else DPExplainableBoostingClassifier(**given)
    )
    filled = dict.fromkeys(inputs, "missing") | numbers.median().to_dict()  # it takes no missing value
    return fitted(model, table, train.fillna(filled), test.fillna(filled))


def with_linear(table, train, test, options):
    model = linear_model.Ridge() if table.regression else linear_model.LogisticRegression(max_iter=2000)
    return fitted(make_pipeline(encoder(train.drop(columns=table.label)), model), table, train, test)


def with_boosted(table, train, test, options):
    model = (
        ensemble.HistGradientBoostingRegressor
        if table.regression
        else ensemble.HistGradientBoostingClassifier
    )
    return fitted(make_pipeline(encoder(train.drop(columns=table.label)), model()), table, train, test)


def with_constant(table, train, test, options):
    if table.regression:
        return np.full(len(test), train[table.label].mean())
    return np.tile(train[table.label].value_counts(normalize=True).sort_index(), (len(test), 1))


METHODS = {
    "dptrain": with_dptrain,
    "DP-EBM": with_dp_ebm,
    "linear": with_linear,
    "boosted": with_boosted,
    "constant": with_constant,
}


def encoder(inputs):
    numbers = list(inputs.select_dtypes("number"))
    return make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )


def fitted(model, table, train, test):
    model.fit(train.drop(columns=table.label), train[table.label])
    return (model.predict if table.regression else model.predict_proba)(test.drop(columns=table.label))


def measure(table: Table, train: pd.DataFrame, test: pd.DataFrame, found: np.ndarray) -> dict[str, float]:
    """`score` is R squared or the mean AUROC. `bias` is the mean prediction over the true mean, less 1."""
    truth = test[table.label].to_numpy()
    if table.regression:
        mean = pd.concat([train, test])[table.label].mean()
        return {"score": metrics.r2_score(truth, found), "bias": found.mean() / mean - 1}
    positive = truth[:, None] == np.unique(train[table.label])
    if positive.shape[1] == 2:
        chances, hits = found[:, 1], positive[:, 1]
    else:
        chances, hits = found.max(1), positive[np.arange(len(found)), found.argmax(1)]
    gaps = np.bincount((10 * chances).astype(int).clip(max=9), chances - hits)
    return {
        "score": metrics.roc_auc_score(positive, found),
        "brier": ((found - positive) ** 2).sum(1).mean() / (2 if positive.shape[1] == 2 else 1),
        "calibration": np.abs(gaps).sum() / len(found),
    }


def runs(tables, options):
    for table in tables:
        for run in range(options.runs):
            train, test = split(table, run, options.data)
            for method in options.methods:
                line = {"table": table.name, "rows": len(train), "method": method, "run": run}
                try:
                    found = METHODS[method](table, train, test, options)
                except dptrain.DptrainError as error:
                    print(f"{table.name}, run {run}, was refused: {error}")
                    break  # so that all the methods' means are of the same splits
                if found is not None:
                    yield line | measure(table, train, test, found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", nargs="*", help="more overrides for dptrain")
    parser.add_argument("--data", type=Path, help="a folder with adult/")
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--tables", nargs="+", help="their names; by default all")
    parser.add_argument("--log", type=Path, help="a file to which each run's figures are added as JSON")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for title, half in (("Tuning tables", TUNING), ("Held-out tables", HELD_OUT)):
        tables = [each for each in half if each.name in (options.tables or [each.name])]
        lines = []
        for line in runs([each for each in tables if options.data or "adult" not in each.name], options):
            lines.append(line)
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(line), file=log)
        if lines:
            means = pd.DataFrame(lines).drop(columns="run").groupby(["table", "rows", "method"], sort=False)
            print(f"\n{title}\n{means.mean().round(3).to_string(na_rep='')}")


if __name__ == "__main__":
    main()
