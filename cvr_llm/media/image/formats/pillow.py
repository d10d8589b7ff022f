"""The common formats, which Pillow identifies and decodes."""

import io
import re
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO

from PIL import Image, PngImagePlugin

from cvr_llm.arrays import get_segment_centers
from cvr_llm.media.image import jpeg_repair
from cvr_llm.media.image.bit_depth import samples_to_image
from cvr_llm.media.image.formats.base import ImageFormat, prepare_load
from cvr_llm.media.validation import MAX_PIXELS, check_pixel_count

# An allowlist, because some Pillow plugins start other programs: EPS runs Ghostscript.
_PLUGINS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
# The additional images of other formats are previews and depth maps.
_ANIMATED_PLUGINS = ("PNG", "WEBP", "GIF", "AVIF")
# A PNG header with a bit depth of 16 and a color type of RGB, gray with alpha, or RGBA.
_MULTIBAND_16_BIT_PNG = re.compile(rb"\x89PNG.{20}\x10[\x02\x04\x06]", re.DOTALL)
_MAX_PNG_TEXT_BYTES = 256 * 2**20


def decode(file: BinaryIO, max_frames: int, min_side: int | None) -> Iterator[Image.Image]:
    """Yield a still image, or up to `max_frames` evenly spaced frames of an animation."""
    if _MULTIBAND_16_BIT_PNG.match(file.read(32)):
        yield _decode_16_bit_png(file)
        return
    image = prepare_load(Image.open(file, formats=_PLUGINS), min_side)
    if image.format in _ANIMATED_PLUGINS and (frame_count := getattr(image, "n_frames", 1)) > 1:
        for index in get_segment_centers(frame_count, max_frames):
            image.seek(index)
            yield image
        image.seek(frame_count - 1)
        image.load()  # Raises if the file is truncated.
        return
    try:
        image.load()
    except OSError:
        file.seek(0)
        if image.format != "JPEG" or not (repaired := jpeg_repair.add_end_marker(file.read())):
            raise
        image = prepare_load(Image.open(io.BytesIO(repaired), formats=_PLUGINS), min_side)
    yield image


def _decode_16_bit_png(file: BinaryIO) -> Image.Image:
    """Decode with libpng. Pillow keeps only the high bytes, so 12-bit data is nearly black."""
    from imagecodecs import png_decode

    header = Image.open(file, formats=["PNG"])
    check_pixel_count(*header.size)
    file.seek(0)
    samples = png_decode(file.read())
    image = samples_to_image(samples, has_alpha=samples.shape[2] in (2, 4))
    image.info = {name: header.info[name] for name in header.info.keys() & {"icc_profile", "exif"}}
    return image


@cache
def configure_pillow() -> None:
    """Register the HEIF plugin, and raise Pillow's limits, which can only be set process-wide.

    The defaults reject a 200-megapixel photograph, and a PNG with a long edit history.
    """
    from pillow_heif import register_heif_opener

    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, _MAX_PNG_TEXT_BYTES)
    PngImagePlugin.MAX_TEXT_MEMORY = max(PngImagePlugin.MAX_TEXT_MEMORY, _MAX_PNG_TEXT_BYTES)


FORMAT = ImageFormat(
    name="JPEG, PNG, WebP, BMP, GIF, AVIF, HEIC",
    signature=re.compile(b""),
    decode=decode,
    still_suffixes=(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".bmp", ".heic", ".heif", ".hif"),
    multi_frame_suffixes=(".png", ".apng", ".webp", ".gif", ".avif"),
)
