from unittest.mock import Mock

from cvr_llm.models.registry import get_clip_model
from cvr_llm.parallel import map_ordered
from cvr_llm.tools.match import match
from tests.helpers import CLIP, get_sample_path


def test_concurrent_calls_embed_image_once(monkeypatch):
    towers = get_clip_model(CLIP)._checkpoint.get_towers()
    monkeypatch.setattr(towers, "embed_images", spy := Mock(wraps=towers.embed_images))
    image = str(get_sample_path("cat"))
    results = map_ordered(
        lambda phrase: match.invoke({"image": image, "phrases": [phrase, "a cat"]}),
        ["a bus", "a cup", "a rocket"],
    )
    assert all(result.startswith("a cat") for result in results)
    assert spy.call_count == 1
