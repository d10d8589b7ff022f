"""Tables, as pandas and `datasets` read them."""

import csv
import json
import tracemalloc
from typing import TypedDict

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.storage.tables import write_table
from tests.helpers import write_solid_image


class NestedRow(TypedDict):
    path: str
    tags: list[str]
    scores: dict[str, float] | None
    is_confident: bool
    error: str | None


class FlatRow(TypedDict):
    path: str
    score: float | None


NESTED_KEYS = ["cat", "St. Bernard"]
ERROR_ROW = NestedRow(path="a", tags=[], scores=None, is_confident=False, error="Empty.")
VALID_ROW = NestedRow(
    path="=b", tags=["cat"], scores={"cat": 0.9, "St. Bernard": 0.25}, is_confident=True, error=None
)


def test_parquet_schema_independent_of_rows(tmp_path):
    write_table(
        full_path := tmp_path / "a.parquet",
        [ERROR_ROW] * 3000 + [VALID_ROW],
        NestedRow,
        nested_keys=NESTED_KEYS,
    )
    write_table(empty_path := tmp_path / "b.parquet", [], NestedRow, nested_keys=NESTED_KEYS)
    assert pq.read_schema(empty_path) == pq.read_schema(full_path)
    frame = pd.read_parquet(full_path)
    assert (frame["is_confident"].dtype, frame["scores"].iloc[-1]) == (bool, VALID_ROW["scores"])
    assert list(pd.read_parquet(empty_path)) == list(VALID_ROW)
    loaded = Dataset.from_parquet(str(full_path), cache_dir=str(tmp_path))
    assert (loaded[0], loaded[-1]) == (ERROR_ROW, VALID_ROW)


@given(st.lists(st.builds(FlatRow, path=st.text(), score=st.none() | st.floats(allow_nan=False))))
def test_parquet_and_jsonl_round_trip(tmp_path_factory, rows):
    directory = tmp_path_factory.mktemp("table")
    for name in ("a.parquet", "a.jsonl"):
        write_table(directory / name, iter(rows), FlatRow)
    assert pq.read_table(directory / "a.parquet").to_pylist() == rows
    assert list(map(json.loads, (directory / "a.jsonl").read_bytes().splitlines())) == rows


def test_csv_default_columns_and_formula_escape(tmp_path):
    write_table(output_path := tmp_path / "a.csv", [FlatRow(path="=1+1", score=None)], FlatRow)
    assert list(csv.DictReader(output_path.read_text().splitlines())) == [
        {"path": "'=1+1", "score": ""}
    ]


def test_parquet_escapes_non_utf8_path(tmp_path):
    write_table(
        output_path := tmp_path / "é\udcff.parquet", [FlatRow(path="é\udcff.png", score=1)], FlatRow
    )
    with output_path.open("rb") as file:
        assert pq.read_table(file)["path"].to_pylist() == ["é\\udcff.png"]


def test_rows_are_streamed(tmp_path):
    write_table(tmp_path / "warm.parquet", [FlatRow(path="", score=0)], FlatRow)
    rows = (FlatRow(path=f"{index:>1000}", score=index) for index in range(30_000))
    tracemalloc.start()
    write_table(tmp_path / "a.parquet", rows, FlatRow)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (pq.read_metadata(tmp_path / "a.parquet").num_rows, peak < 10e6) == (30_000, True)


def test_classify_writes_embeddings(cvr, tmp_path):
    for name, colour in {"b": "red", "c": "blue", "d": "red"}.items():
        write_solid_image(tmp_path / "in" / f"{name}.png", colour)
    (tmp_path / "in" / "a.png").write_text("broken")
    arguments = ("classify", tmp_path / "in", "--labels", "red,blue", "--vectors", "--out")
    assert "--out FILE.parquet" in cvr(*arguments, tmp_path / "rows.csv").err
    output_path = tmp_path / "rows.parquet"
    assert cvr(*arguments, output_path).status == 1
    error_row, *rows = Dataset.from_parquet(str(output_path), cache_dir=str(tmp_path))
    assert (error_row["vector"], error_row["top"], bool(error_row["error"])) == (None, [], True)
    assert [row["top"][0]["label"] for row in rows] == ["red", "blue", "red"]
    red, blue, second_red = np.stack(pd.read_parquet(output_path)["vector"][1:])
    assert (red.dtype, red @ second_red, red @ blue < 0.99) == (
        np.float32,
        pytest.approx(1, 1e-3),
        True,
    )
