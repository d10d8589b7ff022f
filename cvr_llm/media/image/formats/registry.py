"""The list of image formats, and the selection of a decoder by file signature.

To add a format, define `FORMAT = ImageFormat(...)` in a new module of this package, and append the
module's name to `_MODULE_NAMES`.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError

from cvr_llm.media.image.formats.base import ImageFormat
from cvr_llm.media.image.formats.pillow import configure_pillow

# Later entries take precedence. "pillow" matches any signature, so it must stay first.
_MODULE_NAMES = (
    "pillow",
    "raw",
    "tiff",
    "jpeg_xl",
    "pdf",
)
_HEADER_BYTES = 32

FORMATS: list[ImageFormat] = [
    import_module(f"cvr_llm.media.image.formats.{name}").FORMAT for name in _MODULE_NAMES
]


def decode_image(file: BinaryIO, max_frames: int, min_side: int | None) -> Iterator[Image.Image]:
    """Yield the frames or pages of `file` from the first matching format that decodes any.

    Decoding a frame may overwrite the previous one. See `ImageFormat.decode` for the arguments.
    """
    configure_pillow()
    header = file.read(_HEADER_BYTES)
    for format in reversed(FORMATS):
        if not format.signature.match(header):
            continue
        file.seek(0)
        images = iter(format.decode(file, max_frames, min_side))
        if (first_image := next(images, None)) is not None:
            yield first_image
            yield from images
            return
    raise UnidentifiedImageError
