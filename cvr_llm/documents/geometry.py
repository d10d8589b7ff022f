"""Quadrilaterals, and skew estimation by projection profiles (Postl's method).

A quad is the four corners of a text box, clockwise from its top left. Ink is the foreground pixels
of text. Coordinates are pixels with y pointing down, so a positive angle is clockwise.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cvr_llm.arrays import FloatArray

# Larger crops are downsampled towards this, because the recognizer resizes a line to 48 pixels
# without antialiasing.
_MIN_REDUCED_SIDE = 64
_MAX_EDGE_OFFSET = 0.25  # vertical, between two quads of one line, in line heights
_MAX_SKEW_POINTS = 30_000
_LINE_ANGLE_OFFSETS = np.linspace(-5, 5, 41)  # degrees around the detector's estimate
_PAGE_ANGLE_OFFSETS = np.linspace(-0.6, 0.6, 25)  # degrees; too few to align adjacent rows


def rotate_points(points: FloatArray, degrees: float) -> FloatArray:
    """Rotate `points` [..., 2] clockwise about the origin."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.asarray(points @ np.array([[cosine, sine], [-sine, cosine]]))


def get_quad_size(quad: FloatArray) -> tuple[float, float]:
    """Return the width and height of `quad` [4, 2]."""
    return float(np.hypot(*(quad[1] - quad[0]))), float(np.hypot(*(quad[3] - quad[0])))


def slice_quad(quad: FloatArray, start: float, end: float) -> FloatArray:
    """Return the part of `quad` [4, 2] between two fractions of its width."""
    top, bottom = quad[1] - quad[0], quad[2] - quad[3]
    return np.asarray(quad[[0, 0, 3, 3]] + [start * top, end * top, end * bottom, start * bottom])


def merge_overlapping_quads(quads: Sequence[FloatArray]) -> list[FloatArray]:
    """Join each quad [4, 2] to one of similar height whose right end it overlaps on the same line.

    Otherwise a glyph in the overlap is recognized twice.
    """
    merged: list[FloatArray] = []
    for quad in sorted(quads, key=lambda quad: quad[0, 0]):
        index = next((n for n, left in enumerate(merged) if _continues_line(left, quad)), None)
        if index is None:
            merged.append(quad)
        else:
            merged[index] = np.array([merged[index][0], quad[1], quad[2], merged[index][3]])
    return merged


def _continues_line(left: FloatArray, right: FloatArray) -> bool:
    if not right[0, 0] < left[1, 0] < right[1, 0]:
        return False
    tolerance = _MAX_EDGE_OFFSET * (left[2, 1] - left[1, 1])
    return bool(max(abs(left[1, 1] - right[0, 1]), abs(left[2, 1] - right[3, 1])) < tolerance)


def crop_quad(image: Image.Image, quad: FloatArray) -> Image.Image:
    """Return the rectified pixels of `quad` [4, 2], whose first corner becomes the top left."""
    width, height = (max(1, round(side)) for side in get_quad_size(quad))
    corners = np.clip(quad, 0, image.size)[[0, 3, 2, 1]].ravel().tolist()
    crop = image.transform((width, height), Image.Transform.QUAD, corners, Image.Resampling.BICUBIC)
    return crop.reduce(max(1, min(width, height) // _MIN_REDUCED_SIDE))


def find_ink(line_image: Image.Image) -> FloatArray:
    """Return the mask [height, width] of pixels that contrast with the median, dark or light."""
    gray = np.asarray(line_image.convert("L"), np.float32)
    contrast = np.abs(gray - np.median(gray))
    return np.asarray(contrast > max(16.0, float(contrast.max()) / 2))


def estimate_skew(quads: Sequence[FloatArray], line_images: Sequence[Image.Image]) -> float:
    """Return the clockwise angle of text lines, in degrees.

    Each line is first projected by itself, because the profile of a whole receipt also peaks where
    amounts align with the wrong rows. The profile of the page then refines that angle.

    Args:
        quads: The corners of one or more lines, each [4, 2].
        line_images: The result of `crop_quad` for each.
    """
    directions = np.array([quad[1] - quad[0] for quad in quads])
    angles = np.degrees(np.arctan2(directions[:, 1], directions[:, 0]))
    weights = np.hypot(*directions.T) ** 2 + 1
    angle = float(np.quantile(angles, 0.5, weights=weights, method="inverted_cdf"))
    ink_points = [_locate_ink(quad, image) for quad, image in zip(quads, line_images, strict=True)]
    line_indices = np.repeat(np.arange(len(ink_points)), [len(ink) for ink in ink_points])
    if not len(line_indices):
        return angle
    stride = len(line_indices) // _MAX_SKEW_POINTS + 1
    points, line_indices = np.concatenate(ink_points)[::stride], line_indices[::stride]
    angle = _find_best_profile_angle(points, line_indices, angle + _LINE_ANGLE_OFFSETS)
    return _find_best_profile_angle(
        points, np.zeros_like(line_indices), angle + _PAGE_ANGLE_OFFSETS
    )


def _locate_ink(quad: FloatArray, line_image: Image.Image) -> FloatArray:
    """Return the page coordinates [n, 2] of the ink pixels of `line_image`, the crop of `quad`."""
    pixels = np.argwhere(find_ink(line_image))[:, ::-1]
    # Without dithering, the pixel grid itself gives a peak at the angle of `quad`.
    fractions = (pixels + np.random.default_rng(0).random(pixels.shape)) / line_image.size
    return np.asarray(quad[0] + fractions @ (quad[[1, 3]] - quad[0]))


def _find_best_profile_angle(
    points: FloatArray, group_indices: NDArray[np.intp], angles: FloatArray
) -> float:
    """Return the angle with the greatest sum of squares over each group's row histogram."""
    energies = []
    for angle in angles:
        rows = rotate_points(points, -angle)[:, 1]
        rows = (rows - rows.min()).astype(int)
        counts = np.unique_counts(rows + group_indices * (rows.max() + 1)).counts
        energies.append(counts @ counts)
    return float(angles[np.argmax(energies)])
