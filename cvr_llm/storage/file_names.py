"""Names for new files and directories that are legal on every system."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path

_MAX_NAME_BYTES = 255
_MAX_DIRECTORY_NAME_BYTES = 200
_MAX_SUFFIX_LENGTH = 16
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def get_directory_name(label: str) -> str:
    """Return a single path component for `label`."""
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", label).strip(". ")
    name = name.encode(errors="replace")[:_MAX_DIRECTORY_NAME_BYTES].decode(errors="ignore") or "_"
    return f"_{name}" if _WINDOWS_DEVICE_NAME.fullmatch(name) else name


def annotate_file_name(name: str, annotation: object) -> str:
    """Turn `a.jpg` into `a (annotation).jpg`, truncating the stem to the maximum name length."""
    suffix = Path(name).suffix if len(Path(name).suffix) <= _MAX_SUFFIX_LENGTH else ""
    stem, ending = name.removesuffix(suffix), f" ({annotation}){suffix}"
    while len(os.fsencode(stem + ending)) > _MAX_NAME_BYTES:
        stem = stem[:-1]
    return stem + ending


class UnusedPathFinder:
    """Numbers file names that collide. A counter for each name avoids retrying used numbers."""

    def __init__(self) -> None:
        self._counters: dict[Path, Iterator[int]] = {}

    def find_unused_path(
        self, requested: Path, is_reserved: Callable[[Path], bool] = lambda _: False
    ) -> Path:
        """Return `requested`, or a numbered variant if it exists or `is_reserved` rejects it."""
        path = requested
        while os.path.lexists(path) or is_reserved(path):
            # Long names that differ only in their truncated part share one counter.
            counter_key = requested.with_name(annotate_file_name(requested.name, 0))
            numbers = self._counters.setdefault(counter_key, count(2))
            path = requested.with_name(annotate_file_name(requested.name, next(numbers)))
        return path


class LabelDirectories(dict[str, Path]):
    """Maps each label to its own subdirectory of `root`, even "AC/DC" and "AC_DC"."""

    def __init__(self, root: Path) -> None:
        self._root, self._used_names = root, set[str]()

    def __missing__(self, label: str) -> Path:
        base_name = get_directory_name(label)
        names = chain([base_name], (f"{base_name} ({number})" for number in count(2)))
        name = next(filter(self._is_available, names))
        self._used_names.add(name.casefold())
        return self.setdefault(label, self._root / name)

    def _is_available(self, name: str) -> bool:
        is_file = os.path.lexists(self._root / name) and not (self._root / name).is_dir()
        return name.casefold() not in self._used_names and not is_file
