"""Recursive discovery of the media files under a list of paths."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cvr_llm import config
from cvr_llm.errors import InputError, MediaError
from cvr_llm.media import companions
from cvr_llm.media.files import MEDIA_SUFFIXES, get_suffix, is_frame_file, list_entries
from cvr_llm.paths import expand_user

# Takes the searched directories and the files found in them. Returns the redundant files.
CopyFinder = Callable[[Sequence[Path], Sequence[str]], Collection[str]]

_PHOTO_LIBRARY_SUFFIXES = {".photoslibrary", ".photolibrary", ".aplibrary"}
_ORIGINALS_DIRECTORIES = {"originals", "masters"}
_log = logging.getLogger(__name__)


def find_media(
    paths: Sequence[str],
    *,
    frame_directories: bool = False,
    find_copies: CopyFinder = lambda *_: (),
) -> Iterator[str]:
    """Yield each named file and the media under each named directory, once, in a stable order.

    Paths are strings because constructing a Path takes longer than finding a file.

    Args:
        paths: Files, which are never skipped, and directories to search recursively.
        frame_directories: Whether a directory of images is one video.
        find_copies: Selects the files to skip as copies of other files in the result.
    """
    walker = _DirectoryWalker(frame_directories)
    files: list[str] = []
    named_files = set()
    for name in paths:
        path = Path(expand_user(name))
        config.check_readable(path)
        if not name.strip() or not os.path.lexists(path):
            raise InputError(f'"{name}" does not exist: check the path.')
        if path.is_dir():
            walker.visited.clear()
            files += walker.walk_directory(path)
        else:
            files.append(str(path))
            named_files.add(str(path))
    if len(paths) > 1:
        files = _remove_duplicate_paths(files)
    copies = set(find_copies(walker.directories, files)) - named_files
    if copies:
        _log.info("Sorted copies skipped because their originals are included: %d.", len(copies))
    walker.log_skipped_files()
    yield from (file for file in files if file not in copies)


def _remove_duplicate_paths(files: list[str]) -> list[str]:
    by_absolute_path: dict[str, str] = {}
    for file in files:
        by_absolute_path.setdefault(os.path.abspath(file), file)  # noqa: PTH100 (keeps links)
    return list(by_absolute_path.values())


@dataclass
class _DirectoryWalker:
    """A depth-first traversal that yields media paths and counts the files that it skips."""

    frame_directories: bool
    directories: list[Path] = field(default_factory=list)
    visited: set[Path] = field(default_factory=set)  # resolved, to detect symlink cycles
    skipped_suffixes: Counter[str] = field(default_factory=Counter)
    live_video_count: int = 0

    def walk_directory(self, directory: Path) -> Iterator[str]:
        real_path = directory.resolve()
        if real_path in self.visited or not config.is_readable(real_path):
            return
        self.visited.add(real_path)
        try:
            entries = list_entries(directory)
        except MediaError:
            yield str(directory)  # It becomes a row with an error, and the search continues.
            return
        self.directories.append(directory)
        if real_path.suffix.lower() in _PHOTO_LIBRARY_SUFFIXES:
            _log.info("%s is a photo library: only its originals are read.", directory)
            entries = [entry for entry in entries if entry.name.lower() in _ORIGINALS_DIRECTORIES]
        if self.frame_directories and any(map(is_frame_file, entries)):
            yield str(directory)
            entries = [entry for entry in entries if not is_frame_file(entry)]
        live_videos = _find_live_videos(directory, [entry.name for entry in entries])
        self.live_video_count += len(live_videos)
        prefix = str(directory / "_").removesuffix("_")  # normalized: "", "/" or "photos/"
        for entry in entries:
            path = prefix + entry.name
            # Only a symlink costs a system call, and a cyclic one would make `entry.is_dir` raise.
            is_directory = Path(path).is_dir() if entry.is_symlink() else entry.is_dir()
            if is_directory:
                yield from self.walk_directory(Path(path))
            elif (suffix := get_suffix(entry.name)) not in MEDIA_SUFFIXES:
                self.skipped_suffixes[suffix or "no suffix"] += 1
            elif entry.name not in live_videos:
                yield path

    def log_skipped_files(self) -> None:
        if self.live_video_count:
            _log.info("Live Photo videos grouped with their images: %d.", self.live_video_count)
        if skipped_count := self.skipped_suffixes.total():
            suffixes = ", ".join(suffix for suffix, _ in self.skipped_suffixes.most_common(5))
            noun = "file" if skipped_count == 1 else "files"
            _log.info("Skipped %d other %s (%s)", skipped_count, noun, suffixes)


def _find_live_videos(directory: Path, names: list[str]) -> set[str]:
    videos = [name for name in names if get_suffix(name) in companions.LIVE_VIDEO_SUFFIXES]
    groups = companions.group_by_stem(names if videos else [])
    return {
        video
        for video in videos
        for sibling in groups[companions.get_group_stem(video).casefold()]
        if companions.is_companion(directory / video, sibling)
    }
