"""A 3 x 3 grid of overlapping regions, and coarse localization from per-region CLIP logits."""

import numpy as np

from cvr_llm.arrays import FloatArray, softmax

# (x, y) in -1..1, in row-major order. Each region is half as wide and half as high as the image.
_CENTRES = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)])
REGIONS: list[list[float]] = np.hstack([(_CENTRES + 1) / 4, (_CENTRES + 3) / 4]).tolist()
REGION_NAMES = [
    *("top left", "top", "top right"),
    *("left", "middle", "right"),
    *("bottom left", "bottom", "bottom right"),
]
_HEIGHT_TEMPERATURE = 2  # of the softmax over regions in `estimate_vertical_positions`


def score_direction(direction: FloatArray, logits: FloatArray) -> FloatArray:
    """Measure how much better each phrase matches in `direction` than in the average region.

    Args:
        direction: [2], the log-odds of right against left, and of bottom against top. Values
            near 0 weight all regions equally, so the scores are near 0.
        logits: [9 regions, phrases], the image-text logits.

    Returns:
        [phrases], the weighted mean of each phrase's centred logits.
    """
    region_weights = softmax(_CENTRES @ direction)
    return np.asarray(region_weights @ (logits - logits.mean(axis=0)))


def estimate_vertical_positions(logits: FloatArray) -> FloatArray:
    """Map `logits` [9 regions, phrases] to vertical positions, from -1 (bottom) to 1 (top)."""
    region_probabilities = softmax(logits.T / _HEIGHT_TEMPERATURE)
    return np.asarray(-region_probabilities @ _CENTRES[:, 1])
