import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cvr_llm.arrays import l2_normalize, logit
from cvr_llm.classification.labels import join_labels, split_labels
from cvr_llm.classification.zero_shot import tag_logits
from cvr_llm.media.image.crops import CROP_COUNT, extract_crops
from cvr_llm.models import detector, hub
from cvr_llm.models.coco_classes import COCO_CLASSES, find_coco_classes, match_coco_class


@given(st.integers(0, 999), st.sampled_from([None, 0.05]))
def test_features_are_per_label_and_increase_with_matching_crop(seed, similarity_std):
    views, labels, background = l2_normalize(np.random.default_rng(seed).normal(size=(3, 6, 64)))
    centered = tag_logits.CenteredTagEmbeddings.from_embeddings(labels, background)
    with_other_labels = centered.build_features(views, similarity_std)[2]
    without_other_labels = tag_logits.CenteredTagEmbeddings.from_embeddings(
        labels[2:3], background
    ).build_features(views, similarity_std)[0]
    assert without_other_labels == pytest.approx(with_other_labels, abs=1e-4)
    assert (
        centered.build_features(np.vstack([views, labels[2]]), similarity_std)[2, 0]
        > without_other_labels[0]
    )


@given(st.floats(1e-5, 1 - 1e-5))
def test_sigmoid_inverts_logit(probability):
    assert tag_logits.sigmoid(logit(np.array(probability))) == pytest.approx(probability)


@pytest.mark.parametrize(
    ("scores", "threshold", "expected_indices"),
    [
        ([0.99, 0.3, 0.55, 0.01], 0.5, [2, 1]),
        ([0.99, 0.3, 0.55, 0.01], 0.98, [0]),
        ([0.999, 0.01], 0.5, [1]),
        ([1.0, 0.0], 0.5, []),
        ([0.5] * 9, 0.5, [0, 1, 2, 3, 4]),
    ],
)
def test_find_uncertain_tags(scores, threshold, expected_indices):
    assert list(tag_logits.find_uncertain_tags(scores, threshold)) == expected_indices


@given(st.integers(1, 40), st.integers(1, 40))
def test_crops_cover_image(width, height):
    pixel_indices = np.arange(width * height, dtype=np.int32).reshape(height, width)
    crops = extract_crops([Image.fromarray(pixel_indices)])
    assert len(crops) == CROP_COUNT
    assert set(np.ravel(crops)) == set(pixel_indices.flat)


@given(st.integers(2, 64))
def test_crops_sample_frames_evenly(count):
    frames = [Image.new("L", (1, 1), number) for number in range(count)]
    frame_numbers = [frame.getpixel((0, 0)) for frame in extract_crops(frames)]
    assert len(frame_numbers) == CROP_COUNT
    assert len(set(frame_numbers)) == min(count, CROP_COUNT)
    assert frame_numbers[0] < count / 4
    assert frame_numbers[-1] + 1 > 3 * count / 4


@pytest.mark.parametrize(
    ("label", "expected_class"),
    [
        ("The Dogs", "dog"),
        ("a hot-dog", "hot dog"),
        ("buses", "bus"),
        ("wine glasses", "wine glass"),
        ("People", "person"),
        ("an aeroplane", "airplane"),
        ("TVs", "tv"),
        ("red car", None),
        ("dog bed", None),
        ("woman", None),
        ("skies", None),
        ("cares", None),
        ("hat", None),
    ],
)
def test_match_coco_class(label, expected_class):
    assert match_coco_class(label) == expected_class


def test_coco_classes_match_detector_config():
    config = json.loads((hub.fetch_model(detector.MODEL_NAME) / "config.json").read_bytes())
    assert len(set(COCO_CLASSES) & set(config["id2label"].values())) == len(COCO_CLASSES) == 80


def test_find_coco_classes_prefers_longest_name():
    sentence = "Are the People's hot dogs by a hat, a window or the teddy bear on the sofa?"
    assert find_coco_classes(sentence) == ["person", "hot dog", "teddy bear", "couch"]


@given(st.lists(st.text('ab ,"\N{FULLWIDTH COMMA}').map(str.strip).filter(bool)))
def test_join_labels_round_trip(labels):
    assert split_labels(join_labels(labels)) == labels
