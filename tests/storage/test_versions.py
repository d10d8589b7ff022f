"""Each cache version is pinned to a golden output.

If an output changes on purpose, increment its entry in `VERSIONS` and update both values here.
"""

from pathlib import Path

import numpy as np
import pytest

from cvr_llm.config import EndpointConfig
from cvr_llm.graphs.reasoning import graph
from cvr_llm.indexing import shots
from cvr_llm.media.video.thumbnail_sampler import ThumbnailSampler
from cvr_llm.models import detector, registry
from cvr_llm.models.local.model import LocalModel
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.remote.endpoint import EndpointModel
from cvr_llm.storage.cache import make_key
from cvr_llm.storage.file_hashes import hash_file
from cvr_llm.storage.image_references import ImageReference, get_lazy_frames
from cvr_llm.storage.versions import VERSIONS
from tests.fakes import get_last_message_text
from tests.helpers import SMALL_REASONER, get_sample_path, write_solid_image
from tests.media.video.synthetic import write_scene_video

PROMPT = Prompt("What is the capital of France?", assistant_prefix="The capital is")
REPLIES = ["Paris", "Lyon"]


def load_lazy_image(path):
    return get_lazy_frames(ImageReference(source=str(path), hash=hash_file(path)), 1, 1)[0]


def test_remote_identity_matches_released_caches():
    model = EndpointModel("gpt", EndpointConfig("http://127.0.0.1:1/v1", "", "KEY"))
    expected = "cdffa39d5951ed864c72f49309da8fb042b831740e892c687d1e98def32b859e"
    assert model.cache_namespace == expected


def test_remote_replies_golden(endpoint):
    model = registry.get_chat_model("openai:fake", "reasoner")
    endpoint.script = lambda text: '{"answer": "B"}'
    choice = model.choose(Prompt("Pick.", history=(("Hello?", "Hi."),)), ["A", "B"])
    assert VERSIONS["remote_replies"] == 1
    assert choice.indices == [1]
    assert make_key(endpoint.requests)[:16] == "21910f7987ea87fc"


def test_answers_golden(endpoint, tmp_path):
    question = {
        "images": [write_solid_image(tmp_path / "red.png")],
        "question": "What colour is it?",
        "options": ["blue", "red"],
    }
    context = {"method": "caid", "reasoner": "openai:fake", "captioner": "openai:fake"}
    graph.invoke(question, context=context)
    prompts = sorted(get_last_message_text(request) for request in endpoint.requests)
    assert VERSIONS["answers"] == 2
    assert make_key(prompts)[:16] == "0dfc5469e86d5534"


def test_local_replies_golden():
    model = LocalModel(SMALL_REASONER.removeprefix("hf:"), exact=True)
    assert VERSIONS["local_replies"] == 1
    assert model.generate_text(PROMPT, 2) == "The capital is Paris,"
    assert model.score_replies(PROMPT, REPLIES) == pytest.approx([-0.031, -9.075], abs=0.01)


def test_chat_conversion_golden():
    """The tolerance covers the differences between CPUs' int8 kernels."""
    model = LocalModel(SMALL_REASONER.removeprefix("hf:"), exact=False)
    assert VERSIONS["chat_conversion"] == 1
    assert model.score_replies(PROMPT, REPLIES) == pytest.approx([-0.04, -8.66], abs=0.3)


def test_pixel_hashes_golden():
    pixels = np.asarray(load_lazy_image(get_sample_path("coffee")).load())
    assert VERSIONS["pixel_hashes"] == 1
    assert (pixels.shape, int(pixels.sum())) == ((400, 600, 3), 71003487)


def test_detections_golden():
    detections = detector.detect_objects(load_lazy_image(get_sample_path("coffee")))["detections"]
    scores = {row["name"]: row["score"] for row in detections if row["score"] > 0.9}
    assert VERSIONS["detections"] == 1
    assert scores == pytest.approx({"dining table": 0.994, "cup": 0.998, "spoon": 0.988}, abs=0.005)


def test_timelines_golden(tmp_path):
    path = Path(write_scene_video(tmp_path / "video.mp4", [(0, 7), (1, 2)]))
    segments = [segment for segment, _ in shots.segment_video(ThumbnailSampler(path))]
    assert VERSIONS["timelines"] == 2
    assert np.round(segments, 2).tolist() == [
        [0.0, 4.0, 2.0, 1.0],
        [4.0, 7.04, 6.0, 0.0],
        [7.04, 8.96, 8.0, 1.0],
    ]
