"""The tiles of a high-detail image."""

import math

import numpy as np
import pytest
from PIL import Image
from transformers import AutoProcessor

from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import hub
from cvr_llm.models.engine.image_splitting import expand_images
from cvr_llm.models.engine.model_runner import ModelConfig
from tests.helpers import SMALL_VIEWER, get_sample_path


@pytest.mark.parametrize("size", [(800, 557), (400, 1000), (1500, 600), (300, 200)])
def test_image_splitting_matches_transformers(size):
    directory = hub.fetch_model(SMALL_VIEWER.removeprefix("hf:"))
    processor = AutoProcessor.from_pretrained(directory)
    delimiter, token = processor.fake_image_token, processor.image_token
    image_prompt = f"{delimiter}<global-img>{token * processor.image_seq_len}{delimiter}"
    config = ModelConfig(1, 1, 1, 1, [], 512, image_token=token, image_prompt=image_prompt)
    image = Image.open(get_sample_path("cat")).resize(size)
    text, tiles = expand_images(f"{token}Why?", [LazyImage.from_image("a", image)], config, True)

    processor.image_processor.size = {"longest_edge": math.ceil(max(size) / 512) * 512}
    expected = processor(text=f"{token}Why?", images=[image], return_tensors="np")
    assert processor.tokenizer.encode(text) == expected["input_ids"][0].tolist()
    for tile, expected_pixels in zip(tiles[:-1], expected["pixel_values"][0][:-1], strict=True):
        pixels = np.transpose(tile.load(), (2, 0, 1)) / 127.5 - 1
        assert np.abs(pixels - expected_pixels).mean() < 0.01
