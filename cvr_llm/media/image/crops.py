"""Multi-crop inputs, in which a small or briefly visible object is easier to recognize."""

from collections.abc import Sequence

from PIL import Image

CROP_COUNT = 4
_CROP_FRACTION = 0.6  # of each side; crops overlap, so a small object is whole in at least one


def extract_crops(frames: Sequence[Image.Image]) -> list[Image.Image]:
    """Return `CROP_COUNT` images: the corners of a single frame, or evenly spaced whole frames."""
    if len(frames) > 1:
        indices = [(2 * n + 1) * len(frames) // (2 * CROP_COUNT) for n in range(CROP_COUNT)]
        return [frames[index] for index in indices]
    (image,) = frames
    width, height = (round(_CROP_FRACTION * side) for side in image.size)
    return [
        image.crop((left, top, left + width, top + height))
        for top in (0, image.height - height)
        for left in (0, image.width - width)
    ]
