"""Tiling of elongated images, whose subjects would be unrecognizable if resized to one square."""

from math import ceil

import numpy as np
from PIL import Image

_MAX_UNTILED_ASPECT_RATIO = 2.0
_TILE_LENGTH_FACTOR = 1.4  # relative to tiles without overlap, which could split every subject
_MAX_TILES = 24


def extract_tiles(image: Image.Image, side: int) -> list[Image.Image]:
    """Cover a panorama or long screenshot with overlapping tiles, each resized to `side` squared.

    Returns:
        The tiles along the long axis, or an empty list if the aspect ratio is at most 2.
    """
    short_side, long_side = sorted(image.size)
    if long_side <= _MAX_UNTILED_ASPECT_RATIO * short_side:
        return []
    tile_count = min(ceil(long_side / short_side), _MAX_TILES)
    tile_length = _TILE_LENGTH_FACTOR * long_side / tile_count
    ends = np.linspace(tile_length, long_side, tile_count).tolist()
    boxes: list[tuple[float, float, float, float]]
    if image.width > image.height:
        boxes = [(end - tile_length, 0, end, short_side) for end in ends]
    else:
        boxes = [(0, end - tile_length, short_side, end) for end in ends]
    return [image.resize((side, side), Image.Resampling.BICUBIC, box) for box in boxes]
