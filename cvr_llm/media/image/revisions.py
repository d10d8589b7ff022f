"""Identify the few files that earlier releases decoded to other pixels, from their headers.

Only their cache keys change. Incrementing `media.VERSION` would encode every indexed file again.
"""

from contextlib import suppress
from pathlib import Path

from cvr_llm.media import color
from cvr_llm.media.image.formats import raw
from cvr_llm.media.validation import require_regular_file

_TIFF_SUFFIXES = (".tif", ".tiff")
REVISED_SUFFIXES = frozenset([*raw.FORMAT.suffixes, *_TIFF_SUFFIXES, ".jxl"])

# The pixel aspect ratios that the TIFF decoder began to resample.
_MIN_PIXEL_ASPECT = 1.1
_MAX_PIXEL_ASPECT = 4.5


def get_decoder_revision(path: Path) -> str:
    """Return the text to append to the cache keys of `path`. It is empty for most files."""
    suffix = path.suffix.lower()
    # Decoders raise many unrelated types for a damaged file, which decoding it reports.
    with suppress(Exception):
        require_regular_file(path)
        if suffix in raw.FORMAT.suffixes and raw.is_mirrored(path):
            return " mirrored"
        if suffix in _TIFF_SUFFIXES and _has_non_square_pixels(path):
            return " square pixels"
        if suffix == ".jxl" and _needs_color_conversion(path):
            return " color managed"
    return ""


def _has_non_square_pixels(tiff_path: Path) -> bool:
    from tifffile import TiffFile

    with TiffFile(tiff_path) as tiff:
        resolutions = [sorted(page.aspage().resolution) for page in tiff.pages]
    return any(
        _MIN_PIXEL_ASPECT * low < high < _MAX_PIXEL_ASPECT * low for low, high in resolutions
    )


def _needs_color_conversion(jpeg_xl_path: Path) -> bool:
    from imagecodecs import jpegxl_info

    header = jpegxl_info(jpeg_xl_path.read_bytes())
    return header["transfer"] in color.HDR_TRANSFERS or any(
        color.get_srgb_transform(header["iccprofile"], mode) for mode in ("RGB", "L")
    )
