import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cvr_llm import config
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import detector, hub
from cvr_llm.models.coco_classes import COCO_CLASSES
from cvr_llm.storage import cache
from tests.helpers import get_sample_path

MEMORY_PROGRAM = """
import resource, sys
from PIL import Image
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import detector
for width in range(240, 400, 20):
    detector.detect_objects(LazyImage.from_image(str(width), Image.new("RGB", (width, 400))))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
assert not {"torch", "transformers"} & set(sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
@pytest.mark.slow
def test_detector_needs_no_torch_and_memory_is_flat_across_aspect_ratios(monkeypatch):
    monkeypatch.setenv("CVR_DEVICE", "cpu")
    output = subprocess.check_output([sys.executable, "-c", MEMORY_PROGRAM], text=True)
    peak_megabytes = list(map(int, output.split()))
    assert peak_megabytes[-1] - peak_megabytes[0] < 200


def test_both_runtimes_match_transformers(monkeypatch):
    import torch
    from transformers import AutoImageProcessor

    # This aspect ratio reaches the limit of the long side, and neither side is a multiple of 32.
    image = Image.open(get_sample_path("coffee")).crop((0, 90, 600, 290))
    processor = AutoImageProcessor.from_pretrained(hub.fetch_model(detector.MODEL_NAME))
    size, model = {"shortest_edge": 512, "longest_edge": 853}, detector._load_torch_model()
    with torch.inference_mode():
        outputs = model(**processor(image, size=size, return_tensors="pt").to(model.device))
    (expected,) = processor.post_process_object_detection(outputs, threshold=0.3)
    expected_names = [model.config.id2label[index] for index in expected["labels"].tolist()]
    max_logits = outputs.logits[0].softmax(dim=1).amax(dim=0).logit(eps=1e-6).tolist()
    expected_presence = {name: max_logits[model.config.label2id[name]] for name in COCO_CLASSES}
    assert "cup" in expected_names

    # `_load_torch_model` has already chosen torch's device, so "cuda" only selects the runtime.
    for device_name in ("cpu", "cuda"):
        monkeypatch.setattr(config, "get_device_name", lambda name=device_name: name)
        result = detector.detect_objects(LazyImage.from_image(device_name, image))
        names, scores, boxes = zip(*(row.values() for row in result["detections"]), strict=True)
        assert list(names) == expected_names
        assert scores == pytest.approx(expected["scores"].tolist(), abs=0.01)
        np.testing.assert_allclose(boxes, expected["boxes"].clip(0, 1).cpu(), atol=0.002)
        assert result["presence"] == pytest.approx(expected_presence, abs=0.05)


@settings(max_examples=15)
@given(width=st.integers(1, 3000), height=st.integers(1, 3000))
def test_input_size_is_bounded_and_keeps_orientation(width, height):
    *_, input_height, input_width = detector._preprocess_image(
        Image.new("RGB", (width, height))
    ).shape
    short, long = sorted([input_width, input_height])
    assert 16 <= short <= 512 <= long <= 853
    assert (input_width - input_height) * (width - height) >= 0


def test_detections_are_erased_only_with_their_source():
    content_hash = "a" * 64
    load_calls = []

    def load_frames(min_side):
        load_calls.append(min_side)
        return [Image.new("RGB", (64, 64))]

    image = LazyImage(f"{content_hash} v1 1", load_frames)
    detector.detect_objects(image)
    cache.erase_except([content_hash])
    detector.detect_objects(image)
    assert len(load_calls) == 1
    cache.erase_except(["b" * 64])
    detector.detect_objects(image)
    assert len(load_calls) == 2
