"""TIFF files of any bit depth, band count and page count, and TIFF-based camera RAW files."""

import logging
import re
from collections.abc import Iterator
from math import ceil
from typing import Any, BinaryIO

from PIL import ExifTags, Image

from cvr_llm.media.image.bit_depth import samples_to_image
from cvr_llm.media.image.formats import raw
from cvr_llm.media.image.formats.base import ImageFormat
from cvr_llm.media.validation import check_pixel_count

SIGNATURE = re.compile(rb"II[*+]\0|MM\0[*+]")

# Values of the PhotometricInterpretation and ExtraSamples tags.
_BAND_COUNT_BY_PHOTOMETRIC = {1: 1, 2: 3}  # gray, RGB
_COLOR_FILTER_ARRAY = 32803
_PREMULTIPLIED_ALPHA = 1
_STRAIGHT_ALPHA = 2

_MIN_PIXEL_ASPECT = 1.1  # A fine fax, at 204 by 196 dpi, needs no correction.
_MAX_PIXEL_ASPECT = 4.5  # Beyond this, the resolution tags are assumed to be wrong.
_log = logging.getLogger(__name__)


def decode(file: BinaryIO, max_frames: int, min_side: int | None) -> Iterator[Image.Image]:
    """Yield up to `max_frames` evenly spaced pages, starting with the first."""
    from tifffile import TiffFile

    with TiffFile(file, name="image") as tiff:
        if _may_be_raw(tiff.pages.first, file) and (images := raw.decode(file, 1, min_side)):
            yield from images
            return
        pages = _list_pages(tiff) if max_frames > 1 else [tiff.pages.first]
        count = min(max_frames, len(pages))
        for segment in range(count):
            image = _decode_pixels(pages[segment * len(pages) // count], file)
            # Dozens of pages at a scanner's resolution would take gigabytes.
            yield _downscale_page(image, min_side) if min_side and count > 1 else image


def list_page_indices(file: BinaryIO) -> list[int]:
    """Return the index of each page that is not a thumbnail or mask. A RAW file has one page."""
    from tifffile import TiffFile

    with TiffFile(file, name="image") as tiff:
        if _may_be_raw(tiff.pages.first, file):
            return [0]
        return [page.index for page in _list_pages(tiff)]


def decode_page(file: BinaryIO, index: int) -> Image.Image:
    """Decode the page at an `index` from `list_page_indices`, at full resolution."""
    from tifffile import TiffFile

    with TiffFile(file, name="image") as tiff:
        return _decode_pixels(tiff.pages[index], file)


def _list_pages(tiff: Any) -> list[Any]:
    later_pages = [page for page in tiff.pages[1:] if not (page.is_reduced or page.is_mask)]
    return [tiff.pages.first, *later_pages]


def _decode_pixels(page: Any, file: BinaryIO) -> Image.Image:
    """Decode a page, resampled to square pixels. A standard fax's are twice as tall as wide."""
    needs_tifffile = _needs_tifffile(page)
    image = _decode_with_tifffile(page) if needs_tifffile else _decode_with_pillow(page, file)
    x_resolution, y_resolution = _get_resolution(page)
    if (page.imagewidth, page.imagelength) != image.size:  # Pillow has transposed it.
        x_resolution, y_resolution = y_resolution, x_resolution
    low, high = sorted((x_resolution, y_resolution))
    if not _MIN_PIXEL_ASPECT * low < high < _MAX_PIXEL_ASPECT * low:
        return image
    size = round(image.width * high / x_resolution), round(image.height * high / y_resolution)
    check_pixel_count(*size)
    stretched = _to_continuous_mode(image).resize(size)
    if needs_tifffile:
        stretched.getexif().update(image.getexif())
    return stretched


def _get_resolution(page: Any) -> tuple[float, float]:
    x, y = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
    is_valid = all(isinstance(rational, tuple) and all(rational) for rational in (x, y))
    return (x[0] / x[1], y[0] / y[1]) if is_valid else (1, 1)


def _to_continuous_mode(image: Image.Image) -> Image.Image:
    """Convert a bilevel or palette image, which Pillow would resize without interpolation."""
    if image.mode == "1":
        return image.convert("L")
    return image.convert("RGBA") if image.mode == "P" else image


def _needs_tifffile(page: Any) -> bool:
    """Return whether `page` has over 8 bits or extra bands, which Pillow rejects or darkens."""
    if page.photometric not in _BAND_COUNT_BY_PHOTOMETRIC:
        return False
    expected_band_count = _BAND_COUNT_BY_PHOTOMETRIC[page.photometric] + _has_alpha(page)
    return bool(page.samplesperpixel != expected_band_count or page.bitspersample > 8)


def _has_alpha(page: Any) -> bool:
    return list(page.extrasamples) in ([_PREMULTIPLIED_ALPHA], [_STRAIGHT_ALPHA])


def _decode_with_tifffile(page: Any) -> Image.Image:
    check_pixel_count(page.size // 4, 1)  # Every four samples count as one pixel.
    check_pixel_count(page.imagewidth, page.imagelength)
    planes = page.asarray(squeeze=False)[:, 0]  # [planes, height, width, bands per plane]
    samples = planes.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, -1)
    band_count = samples.shape[2] - _has_alpha(page)
    if band_count not in (1, 3):
        used_bands = "three are used, as RGB" if band_count > 3 else "is used, as gray"
        _log.warning("A TIFF has %d color bands: only the first %s.", band_count, used_bands)
    nodata = page.nodata if "GDAL_NODATA" in page.tags else None
    image = samples_to_image(samples, has_alpha=_has_alpha(page), nodata=nodata)
    image.info["icc_profile"] = page.iccprofile
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def _decode_with_pillow(page: Any, file: BinaryIO) -> Image.Image:
    image = Image.open(file, formats=["TIFF"])
    image.seek(page.index)
    check_pixel_count(*image.size)
    image.load()
    return image


def _downscale_page(image: Image.Image, min_side: int) -> Image.Image:
    image = _to_continuous_mode(image)
    long_side = ceil(max(image.size) * min_side / min(image.size))
    image.thumbnail((long_side, long_side))
    return image


def _may_be_raw(page: Any, file: BinaryIO) -> bool:
    """Check for camera tags. LibRaw alone would mistake some microscopy TIFFs for sensor data."""
    file.seek(8)
    is_canon = file.read(2) == b"CR"
    file.seek(0)
    has_sensor_data = is_canon or "SubIFDs" in page.tags or page.photometric == _COLOR_FILTER_ARRAY
    return "DNGVersion" in page.tags or ("Make" in page.tags and has_sensor_data)


FORMAT = ImageFormat(
    name="TIFF", signature=SIGNATURE, decode=decode, multi_frame_suffixes=(".tif", ".tiff")
)
