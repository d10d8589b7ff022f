"""The image input of every model: a cache key, and a function that decodes the pixels."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

MAX_IMAGE_SIDE = 2048  # No local model uses more pixels, and hosted models reject much more.


@dataclass(frozen=True)
class LazyImage:
    """An image, or the frames of a video or 3D shape. A cache hit on `key` decodes nothing.

    Attributes:
        key: The content hash of the source, followed by any frame, crop or sampling parameters.
        load_frames: Decodes the frames. It may downscale them until their short side equals its
            argument; None requests the full resolution.
        allow_tiling: Whether an encoder also embeds tiles of an elongated image.
    """

    key: str
    load_frames: Callable[[int | None], Sequence[Image.Image]] = field(compare=False)
    allow_tiling: bool = True

    @classmethod
    def from_image(cls, key: str, image: Image.Image) -> LazyImage:
        """Wrap an `image` that is already decoded."""
        return cls(key, lambda _: [image])

    def load(self) -> Image.Image:
        """Decode the first frame, at a resolution that suffices for a chat model."""
        return self.load_frames(MAX_IMAGE_SIDE // 2)[0]

    def to_data_url(self) -> str:
        """Return the first frame as a JPEG data URL, for a remote model."""
        return encode_jpeg_data_url(self.load().copy(), MAX_IMAGE_SIDE, quality=90)


def encode_jpeg(image: Image.Image, max_side: int, **save_options: Any) -> bytes:
    """Downscale `image` in place to fit `max_side`, and encode it without EXIF data.

    `save_options` are passed to Pillow's `Image.save`.
    """
    image.thumbnail((max_side, max_side))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", **save_options)
    return buffer.getvalue()


def encode_jpeg_data_url(image: Image.Image, max_side: int, **save_options: Any) -> str:
    """Return the result of `encode_jpeg` as a data URL."""
    encoded = base64.b64encode(encode_jpeg(image, max_side, **save_options))
    return "data:image/jpeg;base64," + encoded.decode()
