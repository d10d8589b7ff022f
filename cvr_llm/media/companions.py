"""Companion files of a media file: its sidecars, and the video part of a Live Photo."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cvr_llm.media.files import MEDIA_SUFFIXES, get_suffix
from cvr_llm.media.video.truncation import iter_mp4_boxes

SIDECAR_SUFFIXES = frozenset({".aae", ".xmp", ".json", ".pp3", ".dop", ".thm", ".lrv", ".srt"})
LIVE_VIDEO_SUFFIXES = frozenset({".mov", ".mp4"})
_LIVE_IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".heic", ".heif"})
_LIVE_PHOTO_METADATA_KEY = b"com.apple.quicktime.content.identifier"
_MAX_LIVE_VIDEO_SECONDS = 4
_MAX_MOVIE_BOX_BYTES = 2**20
# An Apple Photos library names the parts of UUID.heic UUID_3.mov and UUID_5.aae.
_LIBRARY_PART_STEM = re.compile(r"([0-9A-F-]{36}.*)_\d")


def get_group_stem(name: str) -> str:
    """Return the stem that a media file shares with its companions.

    It is `IMG_1` for `IMG_1.HEIC`, `IMG_1.MOV`, `IMG_1.HEIC.xmp` and `IMG_O1.AAE`.
    """
    suffix = get_suffix(name)
    stem = name[: len(name) - len(suffix)]
    if suffix in SIDECAR_SUFFIXES:
        stem = stem.removesuffix(".supplemental-metadata")  # Google Takeout
        if (inner_suffix := get_suffix(stem)) in MEDIA_SUFFIXES:
            return stem[: -len(inner_suffix)]
    if suffix == ".aae":
        stem = re.sub(r"^IMG_O(?=\d)", "IMG_", stem)
    if suffix in (".mov", ".aae") and (match := _LIBRARY_PART_STEM.fullmatch(stem)):
        return match[1]
    return stem


def group_by_stem(names: Iterable[str]) -> defaultdict[str, set[str]]:
    """Map each case-folded group stem to the file names that have it."""
    groups = defaultdict(set)
    for name in names:
        groups[get_group_stem(name).casefold()].add(name)
    return groups


def is_companion(candidate: Path, primary_name: str) -> bool:
    """Return whether `candidate` belongs to `primary_name`, a sibling with the same group stem."""
    suffix = get_suffix(candidate.name)
    if suffix in SIDECAR_SUFFIXES:
        inner_suffix = get_suffix(candidate.stem.removesuffix(".supplemental-metadata"))
        is_for_other_format = inner_suffix in MEDIA_SUFFIXES - {get_suffix(primary_name)}
        return not is_for_other_format and candidate.is_file()
    is_pair = suffix in LIVE_VIDEO_SUFFIXES and get_suffix(primary_name) in _LIVE_IMAGE_SUFFIXES
    return is_pair and _is_live_video(candidate)


def rename_companion(name: str, new_stem: str) -> str:
    """Return the name that companion `name` needs beside a primary file with stem `new_stem`."""
    stem = get_group_stem(name)
    if name.startswith(stem):
        return new_stem + name.removeprefix(stem)
    return new_stem.replace("IMG_", "IMG_O", 1) + Path(name).suffix


def _is_live_video(path: Path) -> bool:
    """Check for Apple's pairing key, or for a MOV of Live Photo length without that metadata.

    Only the `moov` box is read: opening a demuxer for each photograph would dominate discovery.
    """
    with suppress(OSError, struct.error, ValueError, IndexError):
        movie_box = _read_movie_box(path) if path.is_file() else b""
        if _LIVE_PHOTO_METADATA_KEY in movie_box:
            return True
        offset = movie_box.index(b"mvhd") + 4
        layout = ">20xIQ" if movie_box[offset] == 1 else ">12xII"  # by header version
        timescale, duration = struct.unpack_from(layout, movie_box, offset)
        is_short: bool = 0 < duration <= _MAX_LIVE_VIDEO_SECONDS * timescale
        return is_short and get_suffix(path.name) == ".mov"
    return False


def _read_movie_box(path: Path) -> bytes:
    with path.open("rb") as file:
        for box_type, offset, length in iter_mp4_boxes(file):
            if box_type == b"moov":
                file.seek(offset)
                return file.read(min(length, _MAX_MOVIE_BOX_BYTES))
    return b""
