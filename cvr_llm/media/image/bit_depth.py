"""Conversion of integer or float samples of any bit depth to an 8-bit image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Floats range up to 1 or 255, and cameras store 10, 12 or 14 bits in 16.
_INTEGER_WHITE_LEVELS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_WHITE_LEVELS = (1, *_INTEGER_WHITE_LEVELS)
_MAX_MEASURED_PIXELS = 250_000
_PEAK_QUANTILE = 0.999


def samples_to_image(samples: NDArray[Any], *, has_alpha: bool, nodata: Any = None) -> Image.Image:
    """Scale `samples` to an 8-bit L, LA, RGB or RGBA image.

    Args:
        samples: [height, width, bands]. With three or more color bands, the first three are red,
            green and blue. With fewer, the first is gray.
        has_alpha: Whether the last band is opacity.
        nodata: The value of missing samples. These, and non-finite samples, become white.
    """
    is_color = samples.shape[2] - has_alpha >= 3
    bands = samples[..., : 3 if is_color else 1]
    pixels = bands if bands.dtype == np.uint8 else _scale_to_uint8(bands, nodata)
    image = Image.fromarray(pixels if is_color else pixels[..., 0])
    if has_alpha:
        opacity = samples[..., -1] / np.float32(_estimate_opaque_level(samples))
        image.putalpha(Image.fromarray((255 * opacity.clip(0, 1)).round().astype(np.uint8)))
    return image


def _scale_to_uint8(samples: NDArray[Any], nodata: Any) -> NDArray[np.uint8]:
    values = samples.astype(np.float32)
    is_valid = np.isfinite(values)
    if nodata is not None:
        is_valid &= values != nodata
    if values.shape[2] == 3:
        low, high = 0.0, _estimate_white_level(values, is_valid)
    else:
        nominal_white = 1.0 if samples.dtype.kind == "f" else 65535.0
        low, high = _estimate_gray_range(values, is_valid, nominal_white)
    values.clip(low, high, out=values)
    values -= low
    values *= 255 / (high - low)
    values[~is_valid] = 255
    return values.round(out=values).astype(np.uint8)


def _estimate_white_level(values: NDArray[np.float32], is_valid: NDArray[np.bool_]) -> float:
    """Return one white level for all three bands, which preserves hues. Ignores hot pixels."""
    stride = 1 + int((values.size / 3 / _MAX_MEASURED_PIXELS) ** 0.5)
    measured = values[::stride, ::stride][is_valid[::stride, ::stride]]
    peak = float(np.quantile(measured, _PEAK_QUANTILE)) if measured.size else 0.0
    if peak <= 0:
        return 1.0
    return next((level for level in _WHITE_LEVELS if level / 4 <= peak <= level), peak)


def _estimate_gray_range(
    values: NDArray[np.float32], is_valid: NDArray[np.bool_], nominal_white: float
) -> tuple[float, float]:
    """Return the values that map to black and white.

    Sensor data and depth maps use a small part of the nominal range, so they are min-max scaled.
    """
    low = float(values.min(where=is_valid, initial=np.inf))
    high = float(values.max(where=is_valid, initial=-np.inf))
    uses_nominal_range = low >= 0 and nominal_white / 4 <= high <= nominal_white
    if low >= high or uses_nominal_range:
        return 0.0, nominal_white
    return low, high


def _estimate_opaque_level(samples: NDArray[Any]) -> float:
    if samples.dtype.kind == "f":
        return 1.0 if np.nanmax(samples[..., -1]) <= 1 else 255.0
    levels = (level for level in _INTEGER_WHITE_LEVELS if samples.max() <= level)
    return float(next(levels, np.iinfo(samples.dtype).max))
