"""Find the directory entries that a path depends on, so that a sort deletes none of an input's."""

import os
from pathlib import Path


def add_resolution_chain(path: Path, visited: set[Path]) -> None:
    """Add to `visited` every file, directory and symlink that opening `path` traverses."""
    while path != path.parent and (entry := resolve_parent(path)) not in visited:
        visited.add(entry)
        if entry.is_symlink():
            add_resolution_chain(entry.parent / entry.readlink(), visited)
        path = path.parent


def resolve_parent(path: Path) -> Path:
    """Resolve symlinks in all components of `path` but the last."""
    return Path(os.path.normpath(Path(os.path.realpath(path.parent)) / path.name))
