"""Remove absolute paths from a report, which is made to be sent to other people."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cvr_llm.paths import expand_user

# A path starts after a space, a quote, "=" or "hf:", but not inside a URL or a relative path.
_PATH_START = r"(?<![\w./\\~)\]-])(?:file://)?"
_ABSOLUTE_DIRECTORY = re.compile(
    _PATH_START + r"""(?:/|[A-Za-z]:[\\/]+|\\\\+)(?:[^\s/\\'"]+[\\/]+)+(?=[^\s'"])"""
)


class PathRedactor:
    """Rewrites paths relative to the searched directories.

    Args:
        search_paths: The files and directories that the command was given. With several, a
            relative path starts with the name of its directory.
    """

    def __init__(self, search_paths: Sequence[str]) -> None:
        paths = list(dict.fromkeys(map(_make_absolute, search_paths)))
        directories = [path for path in paths if path.is_dir()]
        names = deduplicate_names({str(path): path.name for path in directories})
        self._prefixes = {
            path: Path(names[str(path)] if len(paths) > 1 else "") for path in directories
        }
        replacements = {Path.home(): Path("~")} | {path.parent: Path() for path in paths}
        replacements |= self._prefixes
        replacements = {path.resolve(): new for path, new in replacements.items()} | replacements
        self._replacements = {
            f"{path}{os.sep}": f"{new}{os.sep}" if new.parts else ""
            for path, new in replacements.items()
            if path.name
        }
        longest_first = sorted(self._replacements, key=len, reverse=True)
        alternatives = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._known_directory = re.compile(f"{_PATH_START}({alternatives})")

    def get_relative_path(self, path: str) -> str:
        """Return `path` relative to its searched directory, or its base name if it has none."""
        absolute_path = _make_absolute(path)
        for directory in absolute_path.parents:
            if directory in self._prefixes:
                return (self._prefixes[directory] / absolute_path.relative_to(directory)).as_posix()
        return absolute_path.name

    def redact_known_directories(self, text: str) -> str:
        """Remove the searched and home directories only: other paths in `text` may be content."""
        return self._known_directory.sub(lambda match: self._replacements[match[1]], text)

    def redact_message(self, message: str) -> str:
        """Remove the directory of every absolute path in `message`."""
        return _ABSOLUTE_DIRECTORY.sub("", self.redact_known_directories(message))


def find_common_directory(paths: Iterable[str]) -> list[str]:
    """Return the deepest directory that contains all `paths`, as a list of search paths.

    If only the file system's root contains them all, return the directory of each path.
    """
    directories = sorted({str(_make_absolute(path).parent) for path in paths})
    try:
        common_directory = os.path.commonpath(directories)
    except ValueError:  # No paths, or paths on different drives.
        return directories
    return [common_directory] if Path(common_directory).name else directories


def deduplicate_names(names: Mapping[str, str]) -> dict[str, str]:
    """Return `names` with " (2)", " (3)" and so on appended to repeated values."""
    keys_by_name: dict[str, str] = {}
    for key, name in names.items():
        unique_name, count = name, 1
        while unique_name in keys_by_name:
            count += 1
            unique_name = f"{name} ({count})"
        keys_by_name[unique_name] = key
    return {key: name for name, key in keys_by_name.items()}


def _make_absolute(path: str) -> Path:
    return Path(os.path.abspath(expand_user(path)))  # noqa: PTH100 (keeps symlinks)
