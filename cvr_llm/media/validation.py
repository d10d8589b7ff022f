"""Checks that the readers make before decoding a file."""

from pathlib import Path

from cvr_llm.errors import MediaError

MAX_PIXELS = 260_000_000  # The largest phone sensors have 200 million.
TOO_MANY_PIXELS_MESSAGE = f"The image has more than {MAX_PIXELS:,} pixels: scale it down."


def check_pixel_count(width: int, height: int) -> None:
    """Raise MediaError if an image of this size exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise MediaError(TOO_MANY_PIXELS_MESSAGE)


def require_regular_file(path: Path) -> Path:
    """Return `path`, or raise MediaError for a pipe or device, where a read may block forever."""
    if not path.is_file() and path.exists():
        raise MediaError("This is not a regular file: expected an image, a video or a 3D shape.")
    return path
