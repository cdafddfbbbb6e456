"""Refusing a -o that would destroy a file, or put rows that are not private where a run is shared."""

from pathlib import Path

from dptrain.config.loading import Settings
from dptrain.errors import DptrainError
from dptrain.runs.folder import RunFolder, refuse_inside_a_run

_OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".tsv", ".json", ".jsonl", ".npy", ".npz", ".gz", ".zip")


def data_paths(settings: Settings) -> list[Path]:
    """The resolved paths of the run's training and test data."""
    paths = [settings["dataset"].get(key) for key in ("path", "test_path")]
    return [Path(path).resolve() for path in paths if path]


def check_csv_output(run: RunFolder, output: Path, inputs: list[Path | None], settings: Settings) -> None:
    """Refuse a bad place for the CSV file that is made from `inputs`, each of which may be absent."""
    _refuse_overwriting(run, output, inputs, settings)
    if any(inputs):
        refuse_inside_a_run(output, f"the rows for {inputs[0]} are")
    if output.suffix.lower() in _OTHER_FORMATS:
        raise DptrainError(f"-o {output}: predictions are written as CSV, so name it FILE.csv")


def check_page_output(run: RunFolder, page: Path, inputs: list[Path | None], settings: Settings) -> None:
    """Refuse a bad place for the web page that is made from `inputs`, each of which may be absent."""
    given = [path for path in inputs if path]
    if given:
        refuse_inside_a_run(page, f"a page made with {given[0]} is")
    _refuse_overwriting(run, page, inputs, settings)
    if page.suffix.lower() not in (".html", ".htm"):
        raise DptrainError(f"-o {page}: the explanation is a web page, so name it FILE.html")


def _refuse_overwriting(run: RunFolder, output: Path, inputs: list[Path | None], settings: Settings) -> None:
    run_files = [path for path in vars(run).values() if isinstance(path, Path)]
    taken = [path.resolve() for path in (*inputs, *run_files) if path]
    if output.resolve() in taken + data_paths(settings):
        raise DptrainError(f"-o {output} would overwrite the data or a file of the run: choose another name")
