"""Keep companion files (sidecars, Live Photo videos) beside their images when sorting."""

import filecmp
import os
from collections import defaultdict
from pathlib import Path

from cvr_llm.media import companions
from cvr_llm.media.files import get_suffix

_COMPANION_SUFFIXES = companions.SIDECAR_SUFFIXES | companions.LIVE_VIDEO_SUFFIXES


class CompanionIndex:
    """Directory listings grouped by stem. Each directory is listed once in a sort."""

    def __init__(self) -> None:
        self._groups: dict[Path, defaultdict[str, set[str]]] = {}

    def register_file(self, path: Path) -> None:
        """Register a file that the sort has created."""
        self._get_group(path).add(path.name)

    def pair_companions(self, source: Path, target: Path) -> list[tuple[Path, Path]]:
        """Return each companion of `source`, with the path that it has beside the copy `target`."""
        siblings = (source.with_name(name) for name in sorted(self._get_group(source)))
        return [
            (sibling, _get_companion_path(sibling, source, target))
            for sibling in siblings
            if sibling != source and companions.is_companion(sibling, source.name)
        ]

    def has_conflict(self, source: Path, target: Path) -> bool:
        """Return whether a copy of `source` at `target` would be grouped with unrelated files."""
        existing = [target.with_name(name) for name in self._get_group(target)]
        existing = [path for path in existing if os.path.lexists(path)]
        names = [*self._get_group(source), *(path.name for path in existing)]
        if _COMPANION_SUFFIXES.isdisjoint(map(get_suffix, names)):
            return False
        siblings = [source.with_name(name) for name in self._get_group(source)]
        return not all(any(has_same_bytes(path, other) for other in siblings) for path in existing)

    def _get_group(self, path: Path) -> set[str]:
        if path.parent not in self._groups:
            names = (sibling.name for sibling in path.parent.glob("*"))  # none, if it is missing
            self._groups[path.parent] = companions.group_by_stem(names)
        return self._groups[path.parent][companions.get_group_stem(path.name).casefold()]


def has_same_bytes(first: Path, second: Path) -> bool:
    """Return whether both files are readable and identical."""
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _get_companion_path(companion: Path, source: Path, target: Path) -> Path:
    if target.stem == source.stem:
        return target.with_name(companion.name)
    return target.with_name(companions.rename_companion(companion.name, target.stem))
