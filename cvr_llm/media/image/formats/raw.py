"""Camera RAW files, decoded by LibRaw."""

import io
import re
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image

from cvr_llm.media.image.formats.base import ImageFormat, prepare_load
from cvr_llm.media.validation import check_pixel_count

# Olympus, Panasonic, Fujifilm, Sigma, Minolta and Canon. Other vendors use a TIFF signature.
_SIGNATURE = re.compile(rb"IIR[OS]|MMOR|IIU\0|FUJIFILM|FOVb|\0MRM|.{4}ftypcrx |.{6}HEAPCCDR", re.S)
_SUFFIXES = (
    ".dng .cr2 .cr3 .crw .nef .nrw .arw .sr2 .srf .raf .orf "
    ".rw2 .rwl .pef .srw .x3f .mrw .3fr .iiq .erf .kdc .dcr"
)
_SUFFICIENT_SIDE = 1024  # A preview with this short side suffices for any model.
_EXIF_ORIENTATION_BY_LIBRAW_FLIP = {1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}
_MIRRORED_FLIPS = {1, 2, 4, 7}


def decode(file: BinaryIO, max_frames: int, min_side: int | None) -> list[Image.Image]:
    """Decode the embedded preview if it is large enough, or else demosaic, which takes seconds.

    Returns:
        One image, or an empty list if LibRaw does not support the file.
    """
    import rawpy

    try:
        raw = rawpy.imread(file)
    except rawpy.LibRawFileUnsupportedError:
        return []
    with raw:
        sizes = raw.sizes
        check_pixel_count(sizes.raw_width, sizes.raw_height)
        required_side = min(min_side or _SUFFICIENT_SIDE, _SUFFICIENT_SIDE)
        preview = _extract_preview(raw)
        if preview and min(preview.size) >= required_side:
            orientation = _EXIF_ORIENTATION_BY_LIBRAW_FLIP.get(sizes.flip, 1)
            preview.getexif()[ExifTags.Base.Orientation] = orientation
            return [prepare_load(preview, min_side)]
        half_size = min(sizes.width, sizes.height) >= 2 * required_side
        return [Image.fromarray(raw.postprocess(use_camera_wb=True, half_size=half_size))]


def is_mirrored(path: Path) -> bool:
    """Return whether `path` is a RAW file with a mirrored orientation. Reads only its header."""
    import rawpy

    try:
        with rawpy.imread(str(path)) as raw:
            return raw.sizes.flip in _MIRRORED_FLIPS
    except rawpy.LibRawError, UnicodeError:
        return False


def _extract_preview(raw: Any) -> Image.Image | None:
    import rawpy

    try:
        preview = raw.extract_thumb()
        if preview.format == rawpy.ThumbFormat.BITMAP:
            return Image.fromarray(preview.data)
        return Image.open(io.BytesIO(preview.data), formats=["JPEG"])
    except rawpy.LibRawError, OSError, TypeError:
        return None


FORMAT = ImageFormat(
    name="camera RAW",
    signature=_SIGNATURE,
    decode=decode,
    still_suffixes=tuple(_SUFFIXES.split()),
    can_be_video_frame=False,
)
