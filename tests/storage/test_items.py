import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import InputError
from cvr_llm.storage.items import Item, read_items
from cvr_llm.text_files import MAX_BYTES

ROW = {"images": ["a.jpg"], "question": "Which?", "options": ["x", "y"], "answer": [1]}


def write_rows(directory, *rows):
    path = directory / "items.jsonl"
    path.write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in rows), "utf-8")
    return path


def test_image_paths_relative_to_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [item] = read_items(write_rows(tmp_path, ROW).relative_to(tmp_path))
    assert item.images == [str(tmp_path / "a.jpg")]


def test_bom_crlf_and_scalar_values(tmp_path):
    rows = [ROW | {"id": 7, "answer": 1, "images": "a.jpg", "source": "x", "pick": None}]
    rows += [ROW | {"answer": [1.0]}]
    path = tmp_path / "items.jsonl"
    path.write_bytes("\r\n\r\n".join(map(json.dumps, rows)).encode("utf-8-sig"))
    assert [(item.id, item.answer) for item in read_items(path)] == [("7", [1]), ("3", [1])]


def test_duplicate_id_gets_line_suffix(tmp_path):
    path = write_rows(tmp_path, ROW | {"id": "a"}, ROW | {"id": "a", "question": "Why?"})
    assert [item.id for item in read_items(path)] == ["a", "a#2"]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"id": "first"}, "repeats line 1"),
        ({"answer": [2]}, "out of range: use 0 to 1"),
        ({"answer": -1}, "out of range"),
        ({"answer": [0, 1]}, "exactly 1"),
        ({"answer": "B"}, "indices from 0"),
        ({"answer": True}, "indices from 0"),
        ({"answer": None, "anwser": [1]}, 'Did you mean "answer"'),
        ({"answer": None, "label": 1}, 'Did you mean "answer"'),
        ({"answer": None, "options": None, "reference": "x"}, 'Did you mean "references"'),
        ({"options": None, "choices": ["x", "y"]}, 'Did you mean "options"'),
        ({"options": None}, 'needs "options" or "pick"'),
        ({"options": None, "pick": 2}, "Cannot pick 2 of 1"),
        ({"pick": 1}, "not both"),
        ({"question": " "}, "question is empty"),
        ({"question": None}, "question is empty"),
        ({"images": []}, 'expected "images"'),
    ],
)
def test_invalid_item_error_names_line(tmp_path, overrides, expected_message):
    with pytest.raises(InputError, match=f"line 2: .*{expected_message}"):
        read_items(write_rows(tmp_path, ROW | {"id": "first"}, ROW | overrides))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'\n{"id": ', "line 2: invalid JSON"),
        (b"[1]", "one JSON object"),
        (b"\n", "no items"),
        (b"\xff\xfe{", "UTF-8"),
    ],
)
def test_invalid_json_lines(tmp_path, content, expected_message):
    (tmp_path / "items.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        read_items(tmp_path / "items.jsonl")


def test_oversized_file_rejected(tmp_path):
    with (tmp_path / "items.jsonl").open("wb") as sparse:
        sparse.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="512 MiB"):
        read_items(tmp_path / "items.jsonl")


texts = st.text().map("x\u2028".__add__)


@given(question=texts, options=st.lists(texts, min_size=2), description=texts)
def test_item_round_trip(tmp_path_factory, question, options, description):
    item = Item(id="1", descriptions=[description], question=question, options=options, answer=[0])
    assert read_items(write_rows(tmp_path_factory.mktemp("items"), item.model_dump())) == [item]


json_values = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists)


@given(st.dictionaries(st.sampled_from(list(Item.model_fields)), json_values, max_size=2))
def test_arbitrary_values_give_item_or_one_line_error(tmp_path_factory, overrides):
    try:
        lines = read_items(write_rows(tmp_path_factory.mktemp("items"), ROW | overrides))
    except InputError as error:
        lines = str(error).split("\n")
    assert len(lines) == 1
