"""How an output option treats a file that already exists at its path."""

import json
import stat

import pytest

from cvr_llm.classification.tasks.single_label import SingleLabelTask
from cvr_llm.storage.overwrite_guard import write_output
from tests.helpers import CLIP, REMOTE_MODEL_FLAGS, write_items, write_solid_image


@pytest.fixture
def classify(cvr, tmp_path):
    image_path = write_solid_image(tmp_path / "in" / "x.png")
    return lambda labels, *flags: cvr(
        "classify", image_path, "--labels", labels, "--clip", CLIP, *flags
    )


def test_export_overwrites_only_unmodified_export_of_same_pool(cvr, tmp_path, endpoint):
    items_path, output_path = write_items(tmp_path, 2), tmp_path / "export.jsonl"
    for pool in ("a", "b"):
        cvr("exemplars", "add", items_path, "--pool", pool, "--clip", CLIP, *REMOTE_MODEL_FLAGS)
    original_text = items_path.read_text()
    result = cvr("exemplars", "export", "--pool", "a", "--out", items_path)
    assert (result.status, items_path.read_text()) == (2, original_text)
    assert "cannot be regenerated" in result.err
    cvr("exemplars", "export", "--pool", "a", "--out", output_path)
    cvr("exemplars", "remove", "--pool", "a", "item-0")
    assert cvr("exemplars", "export", "--pool", "a", "--out", output_path).status == 0
    assert cvr("exemplars", "export", "--pool", "b", "--out", output_path).status == 2
    assert json.loads(output_path.read_text())["id"] == "item-1"


def test_edited_descriptions_file_is_not_overwritten(classify, tmp_path, endpoint):
    descriptions_path = tmp_path / "sentences.json"
    flags = (
        "--save-descriptions",
        descriptions_path,
        "--reasoner",
        "openai:fake",
        "--sentences",
        2,
    )
    assert [classify(labels, *flags).status for labels in ("red,blue", "red,green")] == [0, 0]
    descriptions_path.write_text(
        edited := descriptions_path.read_text().replace("A green", "Grassy")
    )
    assert (classify("red,green", *flags).status, "Grassy" in edited) == (2, True)
    assert descriptions_path.read_text() == edited


def test_table_does_not_overwrite_items_file(classify, tmp_path):
    original_text = (items_path := write_items(tmp_path, 1)).read_text()
    assert (classify("red,blue", "--out", items_path).status, items_path.read_text()) == (
        2,
        original_text,
    )


@pytest.mark.parametrize(("flag", "suffix"), [("--out", ".csv"), ("--report", ".html")])
def test_edited_output_is_backed_up(classify, tmp_path, flag, suffix):
    output_path = tmp_path / "out" / f"a{suffix}"
    classify("red,blue", flag, output_path), classify("crimson,blue", flag, output_path)
    assert "crimson" in output_path.read_text()
    assert list(output_path.parent.iterdir()) == [output_path]
    output_path.write_text("corrected")
    assert f"a (replaced){suffix}" in classify("scarlet,blue", flag, output_path).err
    assert "scarlet" in output_path.read_text()
    assert (output_path.parent / f"a (replaced){suffix}").read_text() == "corrected"


def test_output_keeps_mode_and_symlink(classify, tmp_path):
    (real_path := tmp_path / "real.csv").touch()
    real_path.chmod(0o640)
    (output_path := tmp_path / "out.csv").symlink_to(real_path)
    assert classify("red,blue", "--out", output_path).status == 0
    assert (output_path.samefile(real_path), output_path.is_symlink()) == (True, True)
    assert (real_path.read_text()[:4], stat.S_IMODE(real_path.stat().st_mode)) == ("path", 0o640)


def test_output_replaces_one_hard_link_and_warns(classify, tmp_path):
    output_path, snapshot = tmp_path / "out.csv", tmp_path / "snapshot.csv"
    classify("red,blue", "--out", output_path)
    snapshot.hardlink_to(output_path)
    previous = output_path.read_text()
    assert "other hard links" in classify("crimson,blue", "--out", output_path).err
    assert "crimson" in output_path.read_text()
    assert snapshot.read_text() == previous


def test_temp_file_of_private_output_is_private(tmp_path):
    (output_path := tmp_path / "a.csv").touch(0o600)
    with write_output(output_path, "a table") as temp_path:
        temp_path.write_text("secret")
        assert stat.S_IMODE(temp_path.stat().st_mode) == 0o600
    assert stat.S_IMODE(output_path.stat().st_mode) == 0o600


def test_user_images_in_destination_are_classified(cvr, tmp_path):
    write_solid_image(tmp_path / "a.png"), write_solid_image(tmp_path / "pets" / "mine.png", "blue")
    flags = ("--labels", "red,blue", "--clip", CLIP, "--sort-into", tmp_path / "pets")
    for _ in range(2):
        assert "2 files" in cvr("classify", tmp_path, *flags).err
    paths = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("pets/**/*.png"))
    assert paths == ["pets/blue/mine.png", "pets/mine.png", "pets/red/a.png"]


def test_printed_rows_are_streamed(cvr, tmp_path, monkeypatch):
    class CountedRow(dict):
        live_count = max_live_count = 0

        def __init__(self, row):
            super().__init__(row)
            CountedRow.live_count += 1
            CountedRow.max_live_count = max(CountedRow.max_live_count, CountedRow.live_count)

        def __del__(self):
            CountedRow.live_count -= 1

    build_rows = SingleLabelTask.build_rows
    monkeypatch.setattr(
        SingleLabelTask, "build_rows", lambda *arguments: map(CountedRow, build_rows(*arguments))
    )
    paths = [str(write_solid_image(tmp_path / f"{'x' * length}.png")) for length in range(1, 9)]
    header, *lines = cvr("classify", *paths, "--labels", "red,blue").out.splitlines()
    label_offset = header.index("label")
    assert [(line[:label_offset].strip(), line[label_offset:].split()[0]) for line in lines] == [
        (path, "red") for path in paths
    ]
    assert 0 < CountedRow.max_live_count <= 2
