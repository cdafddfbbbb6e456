"""A run's preprocessing and weights. Scoring needs only these, so nothing here imports the accountant."""

from dptrain.data.encoding import Encoding
from dptrain.models.preparation import Weights
from dptrain.runs.folder import RunFolder, read_record
from dptrain.runs.tensor_files import read_tensors


def read_encoding(folder: RunFolder) -> Encoding:
    """The contents of preprocessing.json."""
    record = read_record(folder.preprocessing)
    del record["format_version"]
    return Encoding.from_json(record)


def saved_weights(folder: RunFolder) -> Weights:
    """The weights of a finished run."""
    replaced = read_record(folder.summary)["replaced_layers"]
    return Weights(read_tensors(folder.model)[0], replaced, str(folder.model))
