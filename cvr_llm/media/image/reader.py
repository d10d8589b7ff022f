"""Decoding of image files and PIL images to upright sRGB pixels without metadata."""

import io
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from cvr_llm.errors import MediaError, summarize_error
from cvr_llm.media import color
from cvr_llm.media.image.bit_depth import samples_to_image
from cvr_llm.media.image.formats import raw
from cvr_llm.media.image.formats.registry import FORMATS, decode_image
from cvr_llm.media.validation import (
    TOO_MANY_PIXELS_MESSAGE,
    check_pixel_count,
    require_regular_file,
)

IMAGE_SUFFIXES = frozenset(suffix for format in FORMATS for suffix in format.suffixes)
STILL_SUFFIXES = frozenset(suffix for format in FORMATS for suffix in format.still_suffixes)
FRAME_SUFFIXES = frozenset(
    suffix for format in FORMATS if format.can_be_video_frame for suffix in format.suffixes
)
RAW_SUFFIXES = frozenset(raw.FORMAT.suffixes)

_TRANSPOSE_BY_EXIF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(source: Path | bytes, *, min_side: int | None = None) -> Image.Image:
    """Decode an image, an animation's middle frame or a document's first page, as `read_frames`."""
    return read_frames(source, 1, min_side=min_side)[0]


def read_frames(
    source: Path | bytes, max_frames: int, *, min_side: int | None = None
) -> list[Image.Image]:
    """Decode an image, or evenly spaced frames or pages, to upright sRGB on a white background.

    Args:
        source: A file or its content. The format is detected from the content, not the name.
        max_frames: The maximum number of frames or pages.
        min_side: If set, images may be downscaled until their short side has this many pixels,
            which makes decoding several times faster.

    Raises:
        MediaError: `source` is unreadable, damaged, too large or in an unsupported format.
    """
    try:
        with _open_source(source) as file:
            images = decode_image(file, max_frames, min_side)
            return [_normalize_decoded_image(image, min_side) for image in images]
    except Exception as error:  # Decoders raise many unrelated types for a damaged file.
        raise _to_media_error(error) from error


def to_rgb(image: Image.Image) -> Image.Image:
    """Return a copy of `image`, normalized as `read_frames` normalizes a decoded file."""
    try:
        check_pixel_count(*image.size)
        normalized = _to_upright_srgb(image)
    except Exception as error:
        raise _to_media_error(error) from error
    return _strip_metadata(image.copy() if normalized is image else normalized)


def _open_source(source: Path | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return require_regular_file(source).open("rb")


def _to_media_error(error: Exception) -> MediaError:
    """Describe `error` without the file's path, since a remote model may receive the message."""
    match error:
        case MediaError():
            return MediaError(str(error))
        case Image.DecompressionBombError():
            return MediaError(TOO_MANY_PIXELS_MESSAGE)
        case UnidentifiedImageError():
            *names, last_name = (format.name for format in FORMATS)
            return MediaError(
                f"This is not a {', '.join(names)} or {last_name} file: convert it to one of these."
            )
        case OSError(strerror=str(reason)):
            return MediaError(f"The file cannot be opened: {reason}.")
    return MediaError(f"The image is damaged ({summarize_error(error)}): copy or export it again.")


def _normalize_decoded_image(image: Image.Image, min_side: int | None) -> Image.Image:
    normalized = _to_upright_srgb(image, min_side)
    if normalized is image and image.format not in ("JPEG", None):
        normalized = image.copy()  # Pillow's other plugins retain their tags or their decoder.
    return _strip_metadata(normalized)


def _to_upright_srgb(image: Image.Image, min_side: int | None = None) -> Image.Image:
    """Apply transparency, color profile and orientation. May return `image` itself."""
    image.load()  # Loading a TIFF applies its orientation, so the tag is read afterwards.
    if 0 in image.size:
        raise MediaError(f"The image has no pixels: its size is {image.width} x {image.height}.")
    transpose = _get_exif_transpose(image)
    info = image.info
    if image.mode.startswith(("I", "F")):  # Pillow's `convert` would clip these to white.
        samples = np.asarray(image)[..., None]
        image = samples_to_image(samples, has_alpha=False, nodata=info.get("transparency"))
    if image.has_transparency_data:
        image = _composite_on_white(image)
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    transfer = info.get("nclx_profile", {}).get("transfer_characteristics")
    if transform := color.get_srgb_transform(info.get("icc_profile"), image.mode):
        image = transform.apply(color.downscale_image(image, min_side))
    elif transfer in color.HDR_TRANSFERS:
        image = color.downscale_image(image, min_side).convert("RGB")
        image = color.tone_map_to_srgb(image, transfer)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    return image if transpose is None else image.transpose(transpose)


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return _TRANSPOSE_BY_EXIF_ORIENTATION.get(orientation)
    except Exception:  # Corrupt EXIF data does not invalidate the pixels.
        return None


def _composite_on_white(image: Image.Image) -> Image.Image:
    foreground = image.convert("LA" if image.mode == "La" else "RGBA")
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(foreground, mask=foreground)
    return canvas


def _strip_metadata(image: Image.Image) -> Image.Image:
    image.info = {}
    image.getexif().clear()
    return image
