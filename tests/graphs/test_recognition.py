import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from langgraph.checkpoint.memory import InMemorySaver
from PIL import Image, ImageOps

from cvr_llm.arrays import l2_normalize
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.zero_shot import stages
from cvr_llm.errors import InputError
from cvr_llm.graphs.recognition import builder, graph
from cvr_llm.models.clip.onnx_towers import OnnxTowers
from cvr_llm.storage import cache
from tests.fakes import ScriptedChatModel, make_completion
from tests.helpers import (
    CLIP,
    COLOURS,
    SIGLIP,
    SMALL_REASONER,
    SMALL_VIEWER,
    get_sample_path,
    write_class_directories,
    write_solid_image,
)

PHOTOS = {name: get_sample_path(name) for name in ("cat", "coffee", "rocket", "motorcycle")}
PATHS = list(PHOTOS.values())


def classify(paths=PATHS, labels=PHOTOS, inputs=None, **context):
    inputs = {"paths": list(paths), "labels": list(labels)} | (inputs or {})
    return graph.invoke(inputs, context=context)["predictions"]


def get_labels(rows):
    return [row["label"] for row in rows]


@pytest.fixture
def encoded_batch_sizes(monkeypatch):
    """The number of frames in each batch that reaches the vision tower."""
    sizes, original = [], OnnxTowers.embed_images
    monkeypatch.setattr(
        OnnxTowers,
        "embed_images",
        lambda self, batch: sizes.append(len(batch)) or original(self, batch),
    )
    return sizes


@pytest.mark.parametrize(
    "method", ["auto", "name", "template", "descriptions", "template+descriptions"]
)
def test_methods_classify_photographs(method):
    descriptions = {
        name.upper(): [f"There is a {name}."] * (index + 1) for index, name in enumerate(PHOTOS)
    }
    assert get_labels(classify(inputs={"descriptions": descriptions}, method=method)) == list(
        PHOTOS
    )


def test_label_order_invariance():
    def get_top_labels(rows):
        return [[(entry["label"], entry["confidence"]) for entry in row["top"]] for row in rows]

    assert get_top_labels(classify()) == get_top_labels(classify(labels=reversed(PHOTOS)))


def test_state_is_small_json():
    checkpointed = builder.compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    checkpointed.invoke({"paths": [Path(PHOTOS["cat"])], "labels": ["cat", "dog"]}, thread)
    assert len(json.dumps(checkpointed.get_state(thread).values)) < 2000


def test_only_new_content_is_encoded(tmp_path, encoded_batch_sizes):
    path = write_solid_image(tmp_path / "a.png")
    classify([path], COLOURS)
    classify([shutil.copy(path, tmp_path / "b.png")], ["warm", "cold"])
    assert sum(encoded_batch_sizes) == 1
    assert get_labels(classify([write_solid_image(tmp_path / "a.png", "blue")], COLOURS)) == [
        "blue"
    ]
    classify([path], COLOURS, exact=True)
    assert sum(encoded_batch_sizes) == 3


def test_directory_with_hidden_broken_and_linked_files(tmp_path):
    colours = {"a.PNG": "red", "sub/b.jpeg": "green", "猫.jpg": "blue"}
    for name, colour in colours.items():
        write_solid_image(tmp_path / name, colour)
    (tmp_path / "broken.jpg").write_text("not an image")
    (tmp_path / "._a.jpg").write_text("a resource fork")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    (tmp_path / "self.png").symlink_to("self.png")
    rows = {
        str(Path(row["path"]).relative_to(tmp_path)): row for row in classify([tmp_path], COLOURS)
    }
    assert {name: row["label"] for name, row in rows.items()} == colours | dict.fromkeys(
        ["broken.jpg", "self.png"]
    )
    assert "not a JPEG" in rows["broken.jpg"]["error"]


def test_shapes_and_frame_directories(tmp_path):
    trimesh.creation.icosphere().export(tmp_path / "a.stl")
    trimesh.creation.box().export(tmp_path / "b.glb")
    assert get_labels(classify([tmp_path], ["cube", "sphere"])) == ["sphere", "cube"]
    rows = classify([write_class_directories(tmp_path / "clips")], COLOURS, frame_folders=True)
    assert {Path(row["path"]).name: row["label"] for row in rows} == {
        name: name for name in COLOURS
    }


def test_empty_directory_and_duplicate_label_errors(tmp_path):
    with pytest.raises(InputError, match="No image"):
        classify([tmp_path])
    with pytest.raises(InputError, match="listed twice"):
        classify(labels=["night stand", "Night_Stand"])


def test_truncated_description_keeps_label_and_warns_once(caplog):
    padding = "and so on " * 40
    descriptions = {name: [f"{padding} it is a {name}"] for name in PHOTOS}
    with caplog.at_level("WARNING", "cvr_llm"):
        rows = classify(inputs={"descriptions": descriptions}, method="descriptions")
    assert get_labels(rows) == list(PHOTOS)
    assert len([record for record in caplog.records if "truncated" in record.message]) == 1


@pytest.mark.parametrize("clip", [CLIP, SIGLIP])
def test_none_outcome_probabilities(clip):
    rows = classify(labels=["cat", "piano"], allow_none=True, clip=clip)
    assert get_labels(rows) == ["cat", *["none of these"] * 3]
    for row in rows:
        confidences = {entry["label"]: entry["confidence"] for entry in row["top"]}
        assert list(confidences.values()) == sorted(confidences.values(), reverse=True)
        assert sum(confidences.values()) == pytest.approx(1, abs=1e-3)
        assert row["confidence"] == confidences[row["label"]]
        assert row["match"] == pytest.approx(1 - confidences["none of these"], abs=1e-3)


def test_example_overrides_prediction_and_rejects_second_label(tmp_path):
    for label in ("piano", "tuba"):
        (tmp_path / label).mkdir()
    shutil.copy(PHOTOS["rocket"], tmp_path / "piano")
    (row,) = classify([PHOTOS["rocket"]], ["rocket"], {"examples": tmp_path}, allow_none=True)
    assert (row["label"], row["confidence"]) == ("piano", 1)
    shutil.copy(PHOTOS["rocket"], tmp_path / "tuba")
    with pytest.raises(InputError, match='also an example of "piano"'):
        classify(inputs={"examples": tmp_path})


def test_example_prevents_rejection_of_meaningless_label(tmp_path):
    (tmp_path / "k1").mkdir()
    ImageOps.mirror(Image.open(PHOTOS["cat"])).save(tmp_path / "k1" / "a.png")
    rows = classify(PATHS[:2], [], {"examples": tmp_path}, allow_none=True)
    assert get_labels(rows) == ["k1", "none of these"]


@pytest.mark.parametrize(("method", "clip"), [("auto", SIGLIP), ("template", CLIP)])
def test_single_label_adds_none_outcome(tmp_path, method, clip):
    rows = classify(labels=["cat"], inputs={"sort_into": tmp_path}, method=method, clip=clip)
    assert get_labels(rows) == ["cat", *["none of these"] * 3]
    assert [path.name for path in (tmp_path / "cat").iterdir()] == [Path(PHOTOS["cat"]).name]


def test_in_memory_images_with_checkpointer():
    cat, checkpointed = Image.open(PHOTOS["cat"]), builder.compile(checkpointer=InMemorySaver())
    paths = [cat, Path(PHOTOS["rocket"]).read_bytes(), PHOTOS["coffee"], cat]
    result = checkpointed.invoke({"paths": paths, "labels": list(PHOTOS)}, {"thread_id": "1"})
    assert get_labels(result["predictions"]) == ["cat", "rocket", "coffee", "cat"]
    assert graph.invoke({"paths": cat, "labels": list(PHOTOS)})["summary"]["by_label"] == {"cat": 1}


@pytest.mark.parametrize("size", [(2400, 300), (300, 2400)])
def test_elongated_image_uses_tiles(size):
    image = Image.effect_noise(size, 20).convert("RGB")
    image.paste(Image.open(PHOTOS["coffee"]).resize((300, 300)), (size[0] - 300, 0))
    (row,) = classify([image], ["coffee", "cat", "rocket"], allow_none=True)
    assert row["label"] == "coffee"


def test_only_rerank_candidates_are_embedded_again(monkeypatch):
    embedded_texts, original = [], OnnxTowers.embed_texts
    monkeypatch.setattr(
        OnnxTowers,
        "embed_texts",
        lambda self, texts: embedded_texts.extend(texts) or original(self, texts),
    )
    labels = ["cat", "kitten", *(f"form {number}" for number in range(100))]
    classify([PHOTOS["cat"]], labels)
    assert sum("kitten" in text for text in embedded_texts) > 1
    assert len(embedded_texts) < 1.3 * len(labels)


def test_draft_embeddings_match_exact_prediction(monkeypatch):
    labels = ["cat", "tabby cat", "kitten", "rocket", "violin", "sofa"]
    (exact_row,) = classify([PHOTOS["cat"]], labels, clip=SIGLIP)
    cache.clear()
    embedded_texts, original = [], OnnxTowers.embed_texts
    monkeypatch.setattr(
        OnnxTowers,
        "embed_texts",
        lambda self, texts: embedded_texts.extend(texts) or original(self, texts),
    )
    monkeypatch.setattr("cvr_llm.classification.context._MIN_LABELS_FOR_DRAFTS", len(labels))
    (draft_row,) = classify([PHOTOS["cat"]], labels, clip=SIGLIP)
    assert draft_row["label"] == exact_row["label"]
    assert draft_row["confidence"] == pytest.approx(exact_row["confidence"], abs=0.05)
    assert not any("violin" in text for text in embedded_texts)


def test_identical_label_embeddings_error():
    with pytest.raises(InputError, match=r'"C\+\+" and "C#" have the same'):
        classify(PATHS[:1], ["C++", "cat", "C#"], clip=SIGLIP)


def test_clustering_applies_only_to_balanced_classes():
    rng, labels = np.random.default_rng(0), [f"kind {number}" for number in range(5)]
    context = ClassificationContext("image", labels, ClassificationSettings(clip=SIGLIP))
    centres = l2_normalize(rng.normal(size=(5, 32)))

    def compute_accuracy_gain(truth):
        embeddings = l2_normalize(centres[truth] + rng.normal(size=(len(truth), 32)) / 10)
        logits = 2.5 * np.eye(5)[truth] + 1.6 * rng.normal(size=(len(truth), 5))
        updated = stages.apply_clustering(context, lambda _: logits, embeddings)(embeddings)
        return np.mean(updated.argmax(axis=1) == truth) - np.mean(logits.argmax(axis=1) == truth)

    assert compute_accuracy_gain(np.arange(300) % 5) > 0.2
    assert compute_accuracy_gain(np.repeat(range(5), [300, 8, 8, 8, 8])) == 0


def test_save_descriptions_preserves_predictions(endpoint, tmp_path):
    rows = classify(inputs={"save_descriptions": tmp_path / "d.json"}, reasoner="openai:fake")
    assert json.loads((tmp_path / "d.json").read_text()).keys() == PHOTOS.keys()
    assert rows == classify()


def test_shuffled_descriptions_are_ignored():
    names = list(PHOTOS)
    shuffled = {name: [f"A {names[index - 1]}."] for index, name in enumerate(names)}
    assert classify(inputs={"descriptions": shuffled}) == classify()


def test_descriptions_are_stored_per_endpoint(endpoint, monkeypatch):
    settings = {"method": "descriptions", "reasoner": "openai:fake", "sentences": 2}
    for url in (endpoint.url, f"{endpoint.url}/other") * 2:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        cache.clear()
        classify(**settings)
    assert len(endpoint.requests) == 2 * len(PHOTOS)


def test_examples_define_meaningless_labels(tmp_path):
    for name, colour in [("k1", "red"), ("k2", "blue")]:
        for seed in range(4):
            write_solid_image(tmp_path / "examples" / name / f"{seed}.png", colour, seed)
    paths = [write_solid_image(tmp_path / f"{colour}.png", colour, 9) for colour in ("blue", "red")]
    assert get_labels(classify(paths, [], {"examples": tmp_path / "examples"})) == ["k2", "k1"]


def test_descriptions_survive_cache_clear(endpoint, cvr, tmp_path):
    settings = {"method": "descriptions", "reasoner": "openai:fake", "sentences": 2}
    classify(inputs={"save_descriptions": tmp_path / "d.json"}, **settings)
    assert json.loads((tmp_path / "d.json").read_text())["cat"] == ["A cat.", "A cat."]
    cvr("cache", "--clear")
    assert get_labels(classify(**settings)) == list(PHOTOS)
    assert len(endpoint.requests) == 4


def test_local_reasoner_generates_descriptions():
    assert get_labels(
        classify(method="descriptions", reasoner=SMALL_REASONER, sentences=2)
    ) == list(PHOTOS)


@pytest.mark.slow
def test_local_viewer_ranks_thousand_labels():
    labels = [f"{number}" for number in range(999)] + ["cat"]
    (row,) = classify([PHOTOS["cat"]], labels, method="viewer", viewer=SMALL_VIEWER)
    assert row["label"] == "cat"
    assert len({entry["label"] for entry in row["top"]} & set(labels)) == 5


def test_remote_viewer_refusal_fails_one_file(endpoint):
    endpoint.queued_responses = [(200, make_completion(None, refusal="I cannot."), {})]
    rows = classify(method="viewer", viewer="openai:fake")
    assert len(endpoint.requests) == 4
    assert sorted(str(row["label"]) for row in rows) == ["None", "cat", "cat", "cat"]
    assert sum("refused" in (row["error"] or "") for row in rows) == 1


def test_escalation_updates_least_confident_file(tmp_path):
    labels = [*PHOTOS, "tree", "chair", "boat"]
    paths = [PHOTOS["cat"], write_solid_image(tmp_path / "ambiguous.png", "grey")]
    confident, ambiguous = classify(paths, labels)
    first, second = ambiguous["top"][:2]
    viewer = ScriptedChatModel(script=lambda _: json.dumps({"answer": second["label"]}))
    rows = classify(paths, labels, escalate=1, viewer=viewer)
    ((request,),) = viewer.calls
    assert len(request.text.split("\n")[1:-1]) == 5
    assert rows[0] == confident
    confidences = {entry["label"]: entry["confidence"] for entry in rows[1]["top"]}
    odds_before = second["confidence"] / first["confidence"]
    assert confidences[second["label"]] / confidences[first["label"]] == pytest.approx(
        12 * odds_before, 0.02
    )


def test_local_viewer_escalation_keeps_none_outcome():
    rows = classify(PATHS[:2], ["cat"], escalate=2, viewer=SMALL_VIEWER)
    assert get_labels(rows) == ["cat", "none of these"]
    assert rows != classify(PATHS[:2], ["cat"])
