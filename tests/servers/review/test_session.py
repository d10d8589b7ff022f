from pathlib import Path

import pytest

from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.errors import InputError
from cvr_llm.graphs.recognition import graph
from cvr_llm.servers.review.decisions import save_decisions, undo_change
from cvr_llm.servers.review.export import export_files
from cvr_llm.servers.review.label_editing import add_label
from cvr_llm.servers.review.listing import count_files, list_files
from cvr_llm.servers.review.session import ReviewSession
from cvr_llm.storage import corrections
from tests.helpers import COLOURS, write_class_directories, write_solid_image

NONE = "none of these"


@pytest.fixture
def directory(tmp_path):
    return str(write_class_directories(tmp_path / "photos", images_per_class=4))


def get_rows_by_name(session, **options):
    return {Path(row["path"]).stem: row for row in list_files(session, **options)[0]}


def decide_files(session, **decisions):
    rows = get_rows_by_name(session)
    save_decisions(
        session,
        {rows[name.replace("_", "-")]["hash"]: decision for name, decision in decisions.items()},
    )


def get_values(session, colour, field="label"):
    return [row[field] for name, row in sorted(get_rows_by_name(session).items()) if colour in name]


def assert_matches_graph(session, directory):
    inputs = {"paths": [directory], "labels": session.labels}
    expected = graph.invoke(inputs, context=session.settings)["predictions"]
    for review_row, expected_row in zip(list_files(session, "path")[0], expected, strict=True):
        for field in expected_row.keys() - {"top", "scores", "match", "confidence"}:
            assert review_row[field] == expected_row[field]
        for field in expected_row.keys() & {"scores", "confidence"}:
            assert review_row[field] == pytest.approx(expected_row[field], abs=2e-3)


def test_decision_relabels_similar_files_until_undo(directory):
    session = ReviewSession([directory], COLOURS)
    before = list_files(session, "path")
    add_label(session, "k9")
    decide_files(session, red_0=["k9"])
    assert get_values(session, "red") == ["k9"] * 4
    assert get_values(session, "red", "decided_by") == ["correction", "model", "model", "model"]
    counts = count_files(session)
    assert dict(counts["by_label"]) == {"red": 0, "green": 4, "blue": 4, "k9": 4, NONE: 0}
    assert (counts["files"], counts["decided"]) == (12, 1)
    assert_matches_graph(session, directory)
    undo_change(session)  # The decision.
    undo_change(session)  # The label.
    assert (get_values(session, "red"), corrections.read_corrections(), bool(session.history)) == (
        ["red"] * 4,
        [],
        False,
    )
    assert list_files(ReviewSession([directory], COLOURS), "path") == before


def test_undo_restores_replaced_decision(directory):
    session = ReviewSession([directory], COLOURS)
    decide_files(session, red_0=["green"])
    decide_files(session, red_0=["blue"])
    assert [correction.labels for correction in corrections.read_corrections()] == [("blue",)]
    undo_change(session)
    assert get_values(ReviewSession([directory], COLOURS), "red")[0] == "green"


def test_none_decision_is_superseded_by_matching_new_label(directory):
    session = ReviewSession([directory], ["red", "green"])
    decide_files(session, blue_0=[])
    assert get_values(session, "blue") + get_values(session, "red") == [NONE] * 4 + ["red"] * 4
    assert_matches_graph(session, directory)
    add_label(session, "piano")
    assert get_values(session, "blue")[0] == NONE
    add_label(session, "blue")
    assert get_values(session, "blue") == ["blue"] * 4


def test_tag_decisions_add_and_remove_tags(directory):
    session = ReviewSession(
        [directory], [*COLOURS, "k9"], ClassificationSettings(tags=True, detector=False)
    )
    decide_files(session, red_0=["k9", "blue"], green_0=[])
    assert [set(tags) for tags in get_values(session, "red", "tags")] == [{"k9", "blue"}] * 4
    assert get_values(session, "green", "tags") == [[]] * 4
    assert sorted(get_rows_by_name(session, label="k9")) == [f"red-{index}" for index in range(4)]
    assert_matches_graph(session, directory)


def test_teaching_order_is_diverse_with_decided_last(directory):
    session = ReviewSession([directory], ["k1", "k2", "k3"])
    assert {name.split("-")[0] for name in get_rows_by_name(session, limit=3)} == set(COLOURS)
    decide_files(session, red_0=["k1"])
    assert list(get_rows_by_name(session))[-1] == "red-0"
    assert list(get_rows_by_name(session, decided=True)) == ["red-0"]


@pytest.mark.parametrize("order", ["teaching", "confidence", "surest", "path"])
def test_limit_returns_prefix_and_total(directory, order):
    session = ReviewSession([directory], COLOURS)
    assert list_files(session, order, limit=5) == (list_files(session, order)[0][:5], 12, None)


def test_search_and_confidence_order(directory):
    session = ReviewSession([directory], COLOURS)
    assert {name[:4] for name in get_rows_by_name(session, search="plain blue", limit=4)} == {
        "blue"
    }
    confidences = [row["confidence"] for row in list_files(session, "confidence")[0]]
    assert confidences == sorted(confidences)


def test_exports_include_duplicates_and_failures(directory, tmp_path, cvr):
    write_solid_image(Path(directory, "duplicate.png"), "red", 0)
    Path(directory, "broken.png").write_bytes(b"not an image")
    session = ReviewSession([directory], COLOURS)
    assert (count_files(session)["files"], count_files(session)["failed"]) == (12, 1)
    decide_files(session, blue_0=["green"])
    export_files(session, out=str(tmp_path / "review.csv"))
    cvr("classify", directory, "--labels", "red,green,blue", "--out", tmp_path / "classify.csv")
    review_rows, classify_rows = (
        [line.split(",")[:2] for line in (tmp_path / name).read_text().splitlines()]
        for name in ("review.csv", "classify.csv")
    )
    assert (review_rows, len(review_rows)) == (classify_rows, 15)
    export_files(session, sort_into=str(tmp_path / "sorted"))
    assert (tmp_path / "sorted" / "green" / "blue-0.png").exists()
    assert len(list(tmp_path.glob("sorted/*/*.png"))) == 13


def test_invalid_decision_changes_nothing(directory):
    session = ReviewSession([directory], COLOURS)
    valid_hash, revision = list_files(session)[0][0]["hash"], session.revision
    for invalid_decision in (
        {"0" * 64: ["red"]},
        {valid_hash: ["pink"]},
        {valid_hash: ["red", "blue"]},
    ):
        with pytest.raises(InputError):
            save_decisions(session, {list_files(session)[0][1]["hash"]: ["red"]} | invalid_decision)
    for name in ("RED", " ", "None of these"):
        with pytest.raises(InputError):
            add_label(session, name)
    assert (corrections.read_corrections(), session.revision, session.labels) == (
        [],
        revision,
        list(COLOURS),
    )


def test_export_uses_corrections_from_other_session(directory, tmp_path):
    session = ReviewSession([directory], COLOURS)
    decide_files(ReviewSession([directory], COLOURS), red_0=["blue"])
    export_files(session, sort_into=str(tmp_path / "sorted"))
    assert [path.parent.name for path in tmp_path.glob("sorted/*/red-0.png")] == ["blue"]
