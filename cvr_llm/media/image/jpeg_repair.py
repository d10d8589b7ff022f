"""Repair of a JPEG that lacks its last bytes, as from some phones, webcams and downloads."""

import io
import re
from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
from PIL import Image, ImageChops

_END_MARKER = b"\xff\xd9"
_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # the markers that a length follows
_START_OF_SCAN = b"\xff\xda"
# Bytes that a decoder accepts as image data, even when it expects a restart marker first.
_FILLER_SCAN_DATA = b"".join(bytes([*range(255), 0xFF, restart]) for restart in range(0xD0, 0xD8))

_MAX_MISSING_FRACTION = 0.01  # of the image's minimum coded units (MCUs)
# In a small or uniform image, a few bytes encode many blocks. A higher limit therefore applies
# if at most `_SHORT_TRUNCATION_BYTES` are estimated to be missing.
_SHORT_TRUNCATION_BYTES = 64
_SHORT_TRUNCATION_MAX_FRACTION = 0.25


def add_end_marker(content: bytes) -> bytes | None:
    """Return `content` with an end-of-image marker, or None if it is substantially truncated.

    libjpeg decodes any prefix that ends in this marker, and fills the missing blocks with gray.
    """
    content = content.rstrip(b"\xff")
    try:
        image = _open_jpeg(content)
        scans = list(_find_scans(content))
        if sum(count for count, _ in scans) < 64 * len(image.getbands()):
            return None  # A progressive file lacks whole scans: a band has 64 DCT coefficients.
        missing_fraction = _measure_missing_fraction(image, _open_jpeg(content + _FILLER_SCAN_DATA))
    except OSError:
        return None
    _, last_scan_offset = scans[-1]
    missing_bytes = (len(content) - last_scan_offset) * missing_fraction / (1 - missing_fraction)
    max_fraction = (
        _SHORT_TRUNCATION_MAX_FRACTION
        if missing_bytes <= _SHORT_TRUNCATION_BYTES
        else _MAX_MISSING_FRACTION
    )
    return content + _END_MARKER if missing_fraction <= max_fraction else None


def _open_jpeg(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content + _END_MARKER), formats=["JPEG"])


def _find_scans(content: bytes) -> Iterator[tuple[int, int]]:
    """Yield for each scan how many DCT coefficients it completes, and the offset of its data."""
    offset = 0
    while marker := _SEGMENT_MARKER.search(content, offset):
        start = marker.end()
        offset = start + int.from_bytes(content[start : start + 2])
        if marker[0] == _START_OF_SCAN and start + 8 <= offset <= len(content):
            component_count = content[start + 2]
            first_index, last_index, approximation = content[offset - 3 : offset]
            has_lowest_bit = approximation & 0x0F == 0
            yield has_lowest_bit * component_count * (last_index - first_index + 1), offset


def _measure_missing_fraction(image: Any, image_with_filler: Image.Image) -> float:
    """Return the fraction of minimum coded units (MCUs) that follow the first incomplete one.

    An MCU is incomplete if its pixels depend on the bytes that were appended to the file.
    """
    unit_width: int = 8 * max(horizontal for _, horizontal, _, _ in image.layer)
    unit_height: int = 8 * max(vertical for _, _, vertical, _ in image.layer)
    difference = np.asarray(ImageChops.difference(image, image_with_filler))
    differs = np.atleast_3d(difference).any(axis=2)
    # Chroma upsampling spreads a difference into the last pixels of the preceding MCUs.
    differs[unit_height - 1 :: unit_height] = False
    differs[:, unit_width - 1 :: unit_width] = False
    if not differs.any():
        return 0.0
    row = int(differs.any(axis=1).argmax()) // unit_height
    row_pixels = differs[row * unit_height : (row + 1) * unit_height]
    column = int(row_pixels.any(axis=0).argmax()) // unit_width
    column_count: int = ceil(image.width / unit_width)
    unit_count: int = column_count * ceil(image.height / unit_height)
    return 1 - (row * column_count + column + 1) / unit_count
