"""SmolVLM's image splitting: a grid of tiles, followed by the whole image as one more tile."""

from collections.abc import Sequence
from functools import partial
from math import ceil

from PIL import Image

from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.engine.model_runner import ModelConfig

_MAX_GRID_SIDE = 3  # in tiles
_GLOBAL_IMAGE_TOKEN = "<global-img>"


def expand_images(
    text: str, images: Sequence[LazyImage], config: ModelConfig, high_detail: bool
) -> tuple[str, list[LazyImage]]:
    """Replace each image token of the rendered `text` with the tokens of that image's tiles.

    Returns:
        The text, and the tiles in its order. Without `high_detail`, an image is one tile.
    """
    expanded_text, *suffixes = text.split(config.image_token)
    tiles = []
    for image, suffix in zip(images, suffixes, strict=True):
        if high_detail:
            grid_text, grid_tiles = _split_image(image, config)
            expanded_text += grid_text
            tiles += grid_tiles
        expanded_text += config.image_prompt + suffix
        tiles.append(image)
    return expanded_text, tiles


def _split_image(image: LazyImage, config: ModelConfig) -> tuple[str, list[LazyImage]]:
    """Return the text and the tiles of a grid that keeps about the resolution of `image`."""
    pixels = image.load()
    long_side = max(pixels.size)
    grid_side = min(ceil(long_side / config.image_size), _MAX_GRID_SIDE)
    if grid_side == 1:
        return "", []
    column_count, row_count = (ceil(grid_side * side / long_side) for side in pixels.size)
    delimiter, _, image_tokens = config.image_prompt.partition(_GLOBAL_IMAGE_TOKEN)
    image_tokens = image_tokens.removesuffix(delimiter)
    text, tiles = "", []
    for row in range(row_count):
        for column in range(column_count):
            text += f"{delimiter}<row_{row + 1}_col_{column + 1}>{image_tokens}"
            width, height = pixels.width / column_count, pixels.height / row_count
            box = (column * width, row * height, (column + 1) * width, (row + 1) * height)
            key = f"{image.key} tile {row}/{row_count} {column}/{column_count}"
            tiles.append(LazyImage(key, partial(_load_tile, pixels, box, config.image_size)))
        text += "\n"
    return text + "\n", tiles


def _load_tile(
    pixels: Image.Image, box: tuple[float, float, float, float], size: int, _min_side: int | None
) -> list[Image.Image]:
    left, top, right, bottom = box
    box = (left, top, min(right, pixels.width), min(bottom, pixels.height))  # Rounding errors.
    return [pixels.resize((size, size), Image.Resampling.LANCZOS, box)]
