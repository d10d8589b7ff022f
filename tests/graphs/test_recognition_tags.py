import csv
import json
from pathlib import Path

import pyarrow.parquet
import pytest
import trimesh
from langgraph.checkpoint.memory import InMemorySaver
from PIL import Image

from cvr_llm.errors import InputError
from cvr_llm.graphs.recognition import builder, graph
from cvr_llm.graphs.toolkit import tag_media
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.models import detector
from tests.fakes import ScriptedChatModel
from tests.helpers import SIGLIP, SMALL_VIEWER, get_sample_path, write_solid_image

CAT, COFFEE, ROCKET = map(get_sample_path, ("cat", "coffee", "rocket"))
LABELS = ["tabby cat", "espresso", "saucer", "penguin"]  # None is a COCO class.


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory, converted):
    directory = tmp_path_factory.mktemp("shared")
    (directory / "cache").mkdir()
    (directory / "cache" / "converted").symlink_to(converted)
    return directory


@pytest.fixture(autouse=True)
def _share_text_embedding_cache(home, shared_home, monkeypatch):
    monkeypatch.setenv("CVR_HOME", str(shared_home))


def predict_tags(paths, labels=LABELS, inputs=None, **context):
    inputs = {"paths": paths, "labels": labels} | (inputs or {})
    return graph.invoke(inputs, context={"tags": True} | context)["predictions"]


def get_tag_sets(rows):
    return [set(row["tags"]) for row in rows]


def fail_test(*_):
    pytest.fail("Unexpected call.")


def test_tags_reach_threshold(monkeypatch):
    monkeypatch.setattr(detector, "get_fingerprint", fail_test)  # It would download the detector.
    cat, coffee, rocket = rows = predict_tags([CAT, COFFEE, ROCKET])
    assert get_tag_sets(rows) == [{"tabby cat"}, {"espresso", "saucer"}, set()]
    assert coffee["tags"] == sorted(coffee["tags"], key=coffee["scores"].get, reverse=True)
    assert list(cat["scores"]) == LABELS
    assert get_tag_sets(predict_tags([ROCKET], threshold=min(rocket["scores"].values()))) == [
        set(LABELS)
    ]


def test_score_is_independent_of_other_labels_and_files():
    (saucer_only,), (cup_only,) = (
        predict_tags([COFFEE], ["saucer"]),
        predict_tags([COFFEE], ["Cups"]),
    )
    _, combined = predict_tags([CAT, COFFEE], ["Cups", "plate", "saucer", "dog", "small dish"])
    expected = saucer_only["scores"] | cup_only["scores"]
    assert {label: combined["scores"][label] for label in expected} == pytest.approx(
        expected, abs=1e-4
    )


def test_detector_affects_only_coco_labels():
    labels = ["spoon", "fork", "saucer"]
    (with_detector,), (without_detector,) = (
        predict_tags([COFFEE], labels),
        predict_tags([COFFEE], labels, detector=False),
    )
    assert with_detector["scores"]["spoon"] > max(0.5, without_detector["scores"]["spoon"])
    assert with_detector["scores"]["fork"] < 0.5
    assert with_detector["scores"]["saucer"] == without_detector["scores"]["saucer"]


def test_new_labels_do_not_decode_again(monkeypatch):
    predict_tags([COFFEE], ["cup"])
    monkeypatch.setattr(FrameSampler, "load_frames", fail_test)
    assert get_tag_sets(predict_tags([COFFEE], ["spoon", "espresso", "zebra"])) == [
        {"spoon", "espresso"}
    ]


def test_crops_find_object_in_corner(tmp_path):
    image = Image.open(ROCKET).resize((900, 600))
    image.paste(Image.open(COFFEE).resize((330, 220)), (570, 380))
    image.save(tmp_path / "both.jpg")
    rows = predict_tags(
        [ROCKET, tmp_path / "both.jpg"], ["rocket", "espresso", "penguin"], threshold=0.25
    )
    assert get_tag_sets(rows) == [{"rocket"}, {"rocket", "espresso"}]


def test_animation_and_shape_tags(tmp_path, monkeypatch):
    first, second = (Image.open(path).resize((300, 200)) for path in (CAT, ROCKET))
    first.save(tmp_path / "two.gif", save_all=True, append_images=[second])
    assert get_tag_sets(predict_tags([tmp_path / "two.gif"], ["rocket", *LABELS])) == [
        {"rocket", "tabby cat"}
    ]
    monkeypatch.setattr(detector, "get_fingerprint", fail_test)
    trimesh.creation.icosphere().export(tmp_path / "round.stl")
    (row,) = predict_tags([tmp_path / "round.stl"], ["sphere", "chair"])
    assert row["tags"] == ["sphere"]


@pytest.mark.parametrize("size", [(1, 1), (2000, 1)])
def test_one_pixel_high_image(tmp_path, size):
    Image.new("RGB", size, "white").save(tmp_path / "sliver.png")
    (row,) = predict_tags([tmp_path / "sliver.png"], ["zebra"])
    assert (row["error"], row["tags"]) == (None, [])


def test_descriptions_affect_score():
    def get_score(description):
        inputs = {"descriptions": {"thing": [description]}}
        return predict_tags([CAT], ["thing"], inputs)[0]["scores"]["thing"]

    assert get_score("A tabby cat.") > get_score("A steam train.")


@pytest.mark.parametrize(("reply", "sign"), [("Yes", 1), ("No", -1)])
def test_escalation_updates_only_uncertain_tags(reply, sign):
    before = predict_tags([CAT, COFFEE])
    viewer = ScriptedChatModel(script=lambda _: reply, calls=[])
    threshold = before[1]["scores"]["saucer"]
    cat, coffee = predict_tags([CAT, COFFEE], threshold=threshold, escalate=1, viewer=viewer)
    assert cat["scores"] == before[0]["scores"]
    assert sign * coffee["scores"]["saucer"] > sign * threshold
    assert coffee["scores"]["penguin"] == before[1]["scores"]["penguin"]


def test_local_viewer_raises_present_tag():
    (before,), (after,) = (
        predict_tags([CAT], ["fur"], escalate=count, viewer=SMALL_VIEWER) for count in (0, 1)
    )
    assert after["scores"]["fur"] > before["scores"]["fur"]


def test_example_with_multiple_tags(tmp_path):
    for label in ("k1", "k2"):
        path = write_solid_image(tmp_path / "examples" / label / "red.png")
    (row,) = predict_tags([path], ["k1", "k2", "penguin"], {"examples": tmp_path / "examples"})
    assert row["tags"] == ["k1", "k2"]


def test_cli_tables_and_sorting(cvr, tmp_path):
    (bad := tmp_path / "bad.jpg").write_text("not an image")
    labels = "espresso,saucer,path,=1+1"
    command = ("classify", COFFEE, ROCKET, bad, "--tags", "--labels", labels)
    result = cvr(*command, "--sort-into", tmp_path / "sorted", "--report", tmp_path / "page.html")
    assert (result.status, result.err.splitlines()[-1]) == (1, "3 files: 1 with no tag, 1 failed.")
    copies = {(path.parent.name, path.name) for path in tmp_path.glob("sorted/*/*")}
    expected_copies = {"espresso": COFFEE, "saucer": COFFEE, "none of these": ROCKET}
    assert copies == {(label, Path(path).name) for label, path in expected_copies.items()}

    for suffix in ("csv", "jsonl", "parquet"):
        cvr(*command, "--out", tmp_path / f"rows.{suffix}")
    rows = list(map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines()))
    assert pyarrow.parquet.read_table(tmp_path / "rows.parquet").to_pylist()[:2] == rows[:2]
    coffee, _, failed = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert (coffee["path"], coffee["tags"]) == (COFFEE, ", ".join(rows[0]["tags"]))
    columns = ["espresso", "saucer", "path (score)", "'=1+1"]
    assert [float(coffee[name]) for name in columns] == list(rows[0]["scores"].values())
    assert (failed["saucer"], failed["error"]) == ("", rows[2]["error"])
    assert (rows[2]["tags"], rows[2]["scores"]) == ([], {})


def test_checkpointer_matches_toolkit():
    result = builder.compile(checkpointer=InMemorySaver()).invoke(
        {"paths": [CAT], "labels": LABELS},
        {"configurable": {"thread_id": "1"}},
        context={"tags": True},
    )
    assert result["predictions"][0]["scores"] == tag_media.invoke({"path": CAT, "labels": LABELS})
    assert result["summary"]["by_label"] == {"tabby cat": 1}


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"tags": False, "threshold": 0.3}, "add --tags"),
        ({"tags": False, "detector": False}, "add --tags"),
        ({"method": "viewer"}, "leave out the method"),
        ({"unsure_below": 0.9}, "use --threshold"),
        ({"threshold": 30}, "threshold"),
    ],
)
def test_inapplicable_setting_error(context, message):
    with pytest.raises(InputError, match=message):
        predict_tags([CAT], **context)


@pytest.mark.slow
def test_default_encoder_objects_scenes_and_languages():
    labels = ["astronaut", "smiling", "woman", "Katze", "beach", "cup"]
    rows = predict_tags([get_sample_path("astronaut"), CAT], labels, clip=SIGLIP)
    assert get_tag_sets(rows) == [{"astronaut", "smiling", "woman"}, {"Katze"}]
