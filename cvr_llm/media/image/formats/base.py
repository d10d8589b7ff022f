"""The interface that an image format implements."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import BinaryIO

from PIL import Image

from cvr_llm.media.validation import check_pixel_count


@dataclass(frozen=True)
class ImageFormat:
    """How to find, identify and decode the files of one format.

    Attributes:
        name: The name in error messages.
        signature: Matches the first 32 bytes of a file. This selects the decoder; suffixes do not.
        decode: `decode(file, max_frames, min_side)` yields up to `max_frames` images in any Pillow
            mode, or none to pass the file to the next format. It calls `check_pixel_count` before
            decoding, and may downscale to a short side of `min_side`. The caller applies each
            image's EXIF orientation, `info["icc_profile"]` and transparency.
        still_suffixes: Lowercase suffixes of files that contain one image.
        multi_frame_suffixes: Lowercase suffixes of files that may contain frames or pages.
        can_be_video_frame: Whether a directory of such files can be treated as one video.
    """

    name: str
    signature: re.Pattern[bytes]
    decode: Callable[[BinaryIO, int, int | None], Iterable[Image.Image]]
    still_suffixes: tuple[str, ...] = ()
    multi_frame_suffixes: tuple[str, ...] = ()
    can_be_video_frame: bool = True

    @property
    def suffixes(self) -> tuple[str, ...]:
        """All the suffixes by which a directory search finds the format."""
        return self.still_suffixes + self.multi_frame_suffixes


def prepare_load(image: Image.Image, min_side: int | None) -> Image.Image:
    """Check the size of an opened `image`, and let a JPEG decode at a reduced scale."""
    check_pixel_count(*image.size)
    if min_side:
        image.draft(None, (min_side, min_side))
    return image
