import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cvr_llm.media.image.tiles import extract_tiles


@given(st.integers(1, 40), st.integers(1, 3000), st.floats(0, 1), st.booleans())
def test_tiles_cover_elongated_image(short_side, long_side, position, is_tall):
    pixels = np.zeros((short_side, long_side), np.uint8)
    start = int(position * max(0, long_side - short_side))
    pixels[:, start : start + short_side] = 255
    tiles = extract_tiles(Image.fromarray(pixels.T if is_tall else pixels), 256)
    assert bool(tiles) == (max(short_side, long_side) > 2 * min(short_side, long_side))
    assert len(tiles) <= 24
    assert not tiles or max(np.max(tile) for tile in tiles) > 100
