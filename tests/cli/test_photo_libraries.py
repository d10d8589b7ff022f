"""`--xmp`, `cvr suggest-labels` and `cvr classify --model`."""

import json
import shutil
from pathlib import Path

import pytest

from cvr_llm.classification.labels import read_labels
from cvr_llm.cli.review import _get_suggested_labels
from cvr_llm.servers.review.label_editing import rename_label
from cvr_llm.servers.review.session import ReviewSession
from cvr_llm.storage.xmp.fields import DESCRIPTION, SUBJECT
from cvr_llm.storage.xmp.packet import XmpPacket
from tests.helpers import SMALL_VIEWER, get_sample_path, write_solid_image


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in ("red", "blue"):
        write_solid_image(Path("photos", f"{colour}.png"), colour)
    return "photos"


def read_sidecars(directory, field=SUBJECT):
    paths = Path(directory).rglob("*.xmp")
    return {path.name: XmpPacket(path.read_bytes()).get_values(field) for path in paths}


def test_classify_xmp_rerun_replaces_keywords(cvr, photos):
    result = cvr("classify", photos, "--labels", "red,blue", "--xmp", "--sort-into", "sorted")
    expected = {"red.png.xmp": ["red"], "blue.png.xmp": ["blue"]}
    assert (result.status, "2 sidecars written." in result.err) == (0, True)
    assert read_sidecars(photos) == read_sidecars("sorted") == expected
    cvr("classify", photos, "--labels", "red,blue", "--unsure-below", "1", "--xmp")
    assert read_sidecars(photos) == dict.fromkeys(expected)


def test_classify_xmp_names_invalid_sidecar(cvr, photos):
    Path("photos/red.png.xmp").write_text("<broken")
    result = cvr("classify", photos, "--labels", "red,blue", "--xmp")
    assert (result.status, "red.png.xmp is left unchanged" in result.err) == (1, True)
    assert "1 sidecar written, 1 file skipped." in result.err


def test_ask_each_xmp_writes_captions_and_table(cvr, photos, endpoint):
    endpoint.script = lambda _: "A plain <square>."
    flags = ("--method", "viewer", "--viewer", "openai:fake", "--out", "rows.jsonl")
    assert cvr("ask", photos, "--each", "-q", "Describe it.", "--xmp", *flags).status == 0
    assert list(read_sidecars(photos, DESCRIPTION).values()) == [["A plain <square>."]] * 2
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    assert [row["answer"] for row in rows] == ["A plain <square>."] * 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("classify sample:cat --labels a,b --xmp", "beside the sample"),
        ("classify photos --labels a,b --xmp --moments", "leave out --moments"),
        ("classify photos --labels a,b --tags --model openai:fake", "add --escalate"),
        ("review photos --labels a,b --model openai:fake", "only suggests labels"),
        ("ask photos --each -q a? -q b? --xmp", "expected one question"),
        ("ask photos/red.png -q a? --xmp", "add --each"),
        ("suggest-labels photos --out photos/red.png", ".txt"),
    ],
)
def test_usage_errors(cvr, photos, command, message):
    result = cvr(*command.split())
    assert (result.status, message in result.err) == (2, True)


def test_classify_model_receives_only_requested_files(cvr, photos, endpoint, monkeypatch):
    monkeypatch.setenv("CVR_MODEL", "openai:fake")
    command = ("classify", photos, "--labels", "red,blue")
    assert "0 unsure" in cvr(*command).err
    assert not endpoint.requests
    cvr(*command, "--model", "openai:escalation", "--escalate", "1")
    assert len(endpoint.requests) == 1
    assert "2 files: 0 failed." in cvr(*command, "--model", "openai:fake").err
    assert len(endpoint.requests) == 3


def test_suggested_labels_serve_as_labels_file(cvr, tmp_path):
    for name in ("cat", "rocket"):
        shutil.copy(get_sample_path(name), tmp_path)
    (tmp_path / "broken.png").write_text("not an image")
    out = tmp_path / "labels.txt"
    result = cvr("suggest-labels", tmp_path, "--model", SMALL_VIEWER, "--out", out)
    assert (result.status, "broken.png: " in result.err) == (1, True)
    labels = read_labels(out)
    assert len(labels) == 2
    (cat_label,) = (label for label in labels if "cat" in label)
    assert any(line.startswith(cat_label) and "chelsea" in line for line in result.out.split("\n"))


def test_review_keeps_edited_suggestions_after_files_change(photos, endpoint):
    arguments = ([photos], {"model": "openai:fake"}, lambda *_: None)
    endpoint.script = lambda _: "Square."
    rename_label(ReviewSession([photos], _get_suggested_labels(*arguments)), "square", "tile")
    write_solid_image(Path("photos/green.png"), "green")
    endpoint.script = lambda _: "Lawn."
    assert ReviewSession([photos], _get_suggested_labels(*arguments)).labels == ["tile"]
