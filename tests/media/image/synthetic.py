"""Synthetic images for the tests of the readers."""

import io

import numpy as np
from PIL import Image

HLG_RED = (181, 68, 33)  # Pure sRGB red, as an HLG signal with the primaries of BT.2020


def encode_image(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def make_quadrant_image():
    colors = np.array([[[200, 0, 0], [0, 200, 0]], [[0, 0, 200], [200, 200, 0]]], dtype=np.uint8)
    return Image.fromarray(colors).resize((96, 64), Image.Resampling.NEAREST)


def measure_difference(first, second):
    """Return the mean absolute difference of two images, in 0..255."""
    assert first.size == second.size
    return np.abs(np.asarray(first, dtype=float) - np.asarray(second)).mean()
