"""The nodes that read a table's cells give what dptrain's own reader gives, or say that they are unsure."""

import random
import unicodedata
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
import torch
from exported import WARDS
from onnx import TypeProto, helper

from dptrain.config.schema import DatasetConfig
from dptrain.data.encoding import FIRST_READING, READING
from dptrain.data.estimates import synonyms
from dptrain.data.records.parsed_columns import ParsedColumns, model_inputs
from dptrain.data.records.sides import Side
from dptrain.formats.grid import TEXT, Cells, Grid
from dptrain.inference.export.graph import VERSIONS, Graph, Value
from dptrain.inference.export.table_inputs import table_inputs
from dptrain.inference.export.text_nodes import Spellings
from dptrain.tables import codes, features
from dptrain.tables.category_names import Reading
from dptrain.tables.row_doubts import RowDoubts
from dptrain.tables.values import Values
from dptrain.user_text import fold

ORDINARY = [
    *WARDS,
    *(
        "  a \t b\n",
        "\ufeffa\u200b",
        "...",
        ".",
        "a .",
        "1,000",
        "1,00",
        "-3.0000",
        "-0.0",
        "1.0.",
        "\u0663.0",
    ),
    *("7", "07", "0007", "2.5", "02.500", "7.0", "7.000", "0", "00", "0.0", "10", "010", "250.00", "-999.0"),
    *(
        "#N/A",
        "N.A.",
        "na.",
        "\uff2e\uff21",
        "\\N",
        "REFUSED",
        "WEISS NICHT",
        "Weiß nicht",
        "B\u0130L",
        "οδοσ",
    ),
    *(
        "I\u0302le-de-France",
        "\uff76\uff9e",
        "\ufb01n",
        "\u00a8",
        "a\u2014b",
        "ที่",
        "தமிழா",
        "😀",
        "a\0b",
        "\x1c",
    ),
    *("Y", "yes", "1", "01", "N", "F", "false", "female"),
    *(unicodedata.normalize("NFD", word) for word in ("한국", "Việt Nam", "ᾅδης")),
]
DATASET = DatasetConfig(missing=[-999, "refused", "weiß nicht", "B\u0130L", "ΟΔΟΣ"])


def run(graph, feed, *outputs):
    kinds = {name: helper.np_dtype_to_tensor_dtype(values.dtype) for name, values in feed.items()}
    whole = helper.make_graph(
        graph.nodes,
        "test",
        [helper.make_tensor_value_info(name, kind, [None]) for name, kind in kinds.items()],
        [helper.make_value_info(name, TypeProto()) for name in outputs],
        graph.constants,
    )
    versions = [helper.make_opsetid(*each) for each in VERSIONS.items()]
    model = helper.make_model(whole, opset_imports=versions, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def cells_of(texts, declared=None):
    return Cells.of(pa.chunked_array([texts], pa.large_string()), declared)


@pytest.mark.parametrize("typography", [True, False])
def test_any_text_is_folded_as_by_dptrain_unless_the_graph_is_unsure(typography):
    changing = [c for c in map(chr, range(0x30000)) if not "\ud800" <= c < "\ue000" and fold(c) != c]
    marks = [c for c in map(chr, range(0x300, 0x1200)) if unicodedata.category(c).startswith("M")]
    pools = [changing, marks, "aeouAE\u0301\u0323\u0302\u0308\u0345\u1100\u1161\u11a8", "01.,- "]
    mixed = ["".join(random.choice(random.choice(pools)) for _ in range(5)) for _ in range(6000)]
    texts = [*ORDINARY, *changing, *mixed]
    graph = Graph("~")
    spellings = Spellings(graph, Value("x"))
    folded, unsure = run(
        graph, {"x": np.array(texts, object)}, spellings.folded(typography), spellings.unsure
    )

    cells = cells_of(texts)
    expected = np.array([fold(cells.text(row), typography) for row in range(len(texts))], object)
    assert folded[~unsure].tolist() == expected[~unsure].tolist()
    assert not unsure[: len(ORDINARY)].any()
    assert (folded != expected).any() and unsure.mean() < 0.1


@pytest.mark.parametrize(
    "described",
    [
        {"names": ["007", "0", "2.50", "10", "010", "strasse", "very good", "île-de-france"], "murmur": True},
        {"names": [], "murmur": True, "typography": True},
        {"names": ["250.00", "007", "na"], "murmur": True, "exact": True},
        {"names": ["no", "true"], "murmur": True, "synonyms": synonyms.merged(["no", "true"])[1]},
        {"names": [], "murmur": True, "exact": True, "synonyms": synonyms.merged([])[1]},
        {"categories": ["0", "1"], "synonyms": synonyms.merged(["0", "1"])[1]},
        {"categories": ["na", "true", "it's", "1", "07"], "present": ["na"], "typography": True},
    ],
)
def test_categories_take_the_readers_inputs(described):
    column = {"name": "x", "kind": "category"} | described
    exact = Reading.of(column).exact
    cells = cells_of(ORDINARY, TEXT if exact else None)
    values = Values(Grid(Path(), ["x"], [cells], np.arange(len(ORDINARY)), has_schema=exact), DATASET)
    restored = cells if exact else codes.restore_zeros("x", cells, partial(features.knows, column))[0]
    digests, rows = values.categories(0, Reading.of(column), restored), np.arange(len(ORDINARY))
    expected = features.encode([column], [digests], rows).take(torch.from_numpy(rows))

    graph = Graph("~")
    encoded = table_inputs(graph, [column], [None], DATASET)
    (found,) = run(graph, {"x": np.array(ORDINARY, object)}, encoded.tensor)
    assert dict(zip(ORDINARY, found.tolist(), strict=True)) == dict(
        zip(ORDINARY, expected.tolist(), strict=True)
    )
    assert ("MurmurHash3" in {node.op_type for node in graph.nodes}) == ("names" in column)


def test_numbers_fall_on_the_readers_side_of_an_edge_and_an_infinite_one_is_unsure():
    edges = [-1e-300, 1e-300, 0.1, 1e9 + 0.1]
    scale = {"centre": 1e9, "scale": 0.3, "limit": 3.0}
    columns = [
        {"name": "x", "kind": "number", "edges": edges} | scale,
        {"name": "y", "kind": "number", "edges": []},
    ]
    values = np.array([*edges, *np.nextafter(edges, np.inf), 0, np.nan, -999, 1e300, np.inf])
    parsed, rows = np.where(values == -999, np.nan, values), np.arange(len(values) - 1)

    graph = Graph("~")
    encoded = table_inputs(graph, columns, [None] * 2, DATASET)
    found, unsure = run(graph, {"x": values, "y": values}, encoded.tensor, encoded.unsure)
    expected = features.encode(columns, [parsed, parsed], rows).take(torch.from_numpy(rows))
    np.testing.assert_allclose(found[rows], expected, atol=1e-6)
    assert unsure.tolist() == np.isinf(values).tolist()


def test_free_text_takes_the_readers_inputs_unless_the_graph_is_unsure():
    notes = [
        "Pain 7/10, pain again at 14:30... didn\u2019t sleep\u2014BP 120/80 \u00bd dose",
        "患者は元気です。 熱は38.5度 x\u00b2 \u00b2nd snake_case",
        f"{' ' * 200}N/A\u200b",
        "one\u200btwo\xa0three\u2003four\r\nfive " * 40,
        "क्\u200dष",
    ]
    characters = [c for c in map(chr, range(0x30000)) if not "\ud800" <= c < "\ue000"]
    pools = [characters, characters[:0x1200], "abcE 019.,- \u0301\t"]
    mixed = ["".join(random.choice(random.choice(pools)) for _ in range(12)) for _ in range(1000)]
    texts = [*ORDINARY, *notes, *mixed]
    column = {"name": "x", "kind": "category", "names": [], "murmur": True, "words": 509, "norm": 3.0}
    cells, rows = cells_of(texts), np.arange(len(texts))
    digests = Values(Grid(Path(), ["x"], [cells], rows), DATASET).categories(0, Reading.of(column))
    side = Side(ParsedColumns([digests], [cells]), np.zeros(0), rows)
    expected = model_inputs([column], side).take(torch.from_numpy(rows)).numpy()

    graph = Graph("~")
    encoded = table_inputs(graph, [column], [None], DATASET)
    found, unsure = run(graph, {"x": np.array(texts, object)}, encoded.tensor, encoded.unsure)
    wrong = ~unsure & (np.abs(found - expected).max(1) > 1e-6)
    assert [texts[row] for row in np.flatnonzero(wrong)] == []
    assert not unsure[: -len(mixed)].any() and unsure.mean() < 0.1
    for few in ([], [""]):
        assert len(run(graph, {"x": np.array(few, object)}, encoded.tensor)[0]) == len(few)


@pytest.mark.parametrize("reading", [FIRST_READING, READING])
def test_codes_and_codes_for_missing_are_read_as_by_the_reader(reading):
    age = {"kind": "number", "centre": 50.0, "scale": 15.0, "limit": 3.0, "edges": []}
    columns = [
        age | {"name": "age"},
        age | {"name": "onset", "codes": 509},
        age | {"name": "balance", "scale": 500.0},
        {"name": "rare", "kind": "number", "edges": []},
    ]
    dataset = DatasetConfig(missing={"onset": [999, 7], "*": [-1]})
    numbers = np.array([50, 7, -1, -3, -3.5, 428.9, 1e300, -999, -9999, 999, 9999])
    rows = np.arange(len(numbers))
    for column in columns:
        grid = Grid(Path(), [column["name"]], [cells_of(list(map(str, numbers)))], rows)
        doubts = RowDoubts()
        values = Values(grid, dataset, doubts=doubts, first_reading=reading == FIRST_READING)
        values.described = {0: column}
        expected = features.encode([column], [values.quantities({0: "number"}).columns[0]], rows).expanded()
        refused = np.any([np.zeros(len(rows), bool), *(each.rows for each in doubts.refusals)], axis=0)

        graph = Graph("~")
        encoded = table_inputs(graph, [column], [None], dataset, reading)
        found, unsure = run(graph, {column["name"]: numbers}, encoded.tensor, encoded.unsure)
        assert unsure.tolist() == refused.tolist()
        assert unsure.any() == (reading == READING and column["name"] in ("age", "onset"))
        np.testing.assert_allclose(found[~unsure], expected[~unsure], atol=1e-6)
