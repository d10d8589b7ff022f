"""Media types, content hashes and directory listings.

A frame directory is a directory of images that is treated as one video.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from cvr_llm import config
from cvr_llm.errors import MediaError
from cvr_llm.media.geometry.reader import SHAPE_SUFFIXES
from cvr_llm.media.image.reader import FRAME_SUFFIXES, IMAGE_SUFFIXES
from cvr_llm.media.validation import require_regular_file
from cvr_llm.media.video.reader import VIDEO_SUFFIXES

MediaType = Literal["image", "video", "shape"]

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | SHAPE_SUFFIXES
# Hidden files, and the thumbnail, snapshot and trash directories of operating systems and NASes.
_IGNORED_NAME = re.compile(
    r"""
    \..* | __MACOSX | Network\ Trash\ Folder | Temporary\ Items | .*\.lrdata
    | \$RECYCLE\.BIN | RECYCLER | System\ Volume\ Information | lost\+found | THMBNL
    | @(eaDir|__thumb|tmp|Recycle|Recently-Snapshot|Transcode|sharebin) | \#(recycle|snapshot)
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def get_suffix(path: str) -> str:
    """Return `Path(path).suffix.lower()`, about ten times faster."""
    name = path[path.rfind(os.sep) + 1 :]
    stem, dot, extension = name.rpartition(".")
    return dot + extension.lower() if stem.strip(".") and extension else ""


def get_media_type(path: str | Path) -> MediaType:
    """Return the media type by suffix. A directory is a video, and an unknown suffix an image."""
    suffix = get_suffix(str(path))
    if suffix in VIDEO_SUFFIXES or os.path.isdir(path):  # noqa: PTH112 (faster than a Path)
        return "video"
    return "shape" if suffix in SHAPE_SUFFIXES else "image"


def list_frame_files(directory: Path) -> list[Path]:
    """Return the images of a frame directory in numeric order: `2.jpg` precedes `10.jpg`."""
    paths = [Path(entry) for entry in list_entries(directory) if is_frame_file(entry)]
    return sorted(paths, key=lambda path: (len(path.name), path.name))


def compute_content_hash(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file, or the combined hash of a frame directory.

    Raises:
        MediaError: `path` cannot be opened, or is not a regular file.
    """
    config.check_readable(path)
    if path.is_dir():
        return combine_frame_hashes(map(compute_content_hash, list_frame_files(path)))
    try:
        with require_regular_file(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise MediaError(f"The file cannot be opened: {error.strerror}.") from error


def combine_frame_hashes(hashes: Iterable[str]) -> str:
    """Return the content hash of a frame directory, from its files' hashes in frame order."""
    return hashlib.sha256("".join(hashes).encode()).hexdigest()


def list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory`, sorted by name, without hidden and system entries."""
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise MediaError(f"The directory cannot be opened: {error.strerror}.") from error
    return [entry for entry in entries if not _IGNORED_NAME.fullmatch(entry.name)]


def is_frame_file(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` has the suffix of a format that video frames are exported in."""
    return get_suffix(entry.name) in FRAME_SUFFIXES
