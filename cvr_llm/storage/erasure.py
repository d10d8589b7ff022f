"""Erase the whole cache, or what was derived from the files under a path.

Erasing by path is mark and sweep: data is kept only if it provably came from a file elsewhere. That
also erases what came from a file's earlier contents, and entries whose source was never recorded.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cvr_llm.errors import MediaError
from cvr_llm.media.files import MEDIA_SUFFIXES, compute_content_hash, get_suffix
from cvr_llm.storage import cache, embedding_store, file_hashes
from cvr_llm.storage.key_value import timelines, transcripts, unfinished_runs


def erase_all() -> None:
    """Erase the contents of every database in the cache directory."""
    for store in (cache, file_hashes, embedding_store, timelines, transcripts, unfinished_runs):
        store.clear()


def erase_path(root: Path) -> int:
    """Erase the index entries, text and replies of the file or directory `root`.

    Embeddings are kept if an identical file is indexed elsewhere. Text and replies are not.

    Returns:
        The number of indexed files that were erased.

    Raises:
        FatalError: A store could not be rewritten. Calling this again completes the work.
    """
    indexed = file_hashes.read_hashes_by_path()
    inside = {path: file_hash for path, file_hash in indexed.items() if _is_under(path, root)}
    outside = {path: file_hash for path, file_hash in indexed.items() if path not in inside}
    erased_hashes = set(inside.values())
    if outside:  # A renamed file is still indexed under its old path.
        erased_hashes.update(_hash_unindexed_files(root, inside))

    hashes_with_text = transcripts.list_keys() | cache.list_sources()
    hashes_to_verify = erased_hashes | hashes_with_text
    to_verify = {path: outside[path] for path in outside if outside[path] in hashes_to_verify}
    unchanged = _select_unchanged(to_verify, root)
    moved_paths = {path for path in to_verify if outside[path] in erased_hashes} - unchanged.keys()
    erased_paths = inside.keys() | moved_paths

    retained_text_hashes = set(unchanged.values()) - erased_hashes
    retained_embedding_hashes = {outside[path] for path in outside if path not in erased_paths}
    transcripts.erase_except(retained_text_hashes)
    cache.erase_except(retained_text_hashes)
    unfinished_runs.clear()
    embedding_store.erase_except(retained_embedding_hashes)
    timelines.erase_except(retained_embedding_hashes)
    file_hashes.erase_paths(erased_paths)  # Last, so that a failed call can be repeated.
    return len(erased_paths)


def _is_under(path: str, root: Path) -> bool:
    prefix = os.path.abspath(root).rstrip(os.sep) + os.sep  # noqa: PTH100 (keeps symlinks)
    return (path + os.sep).startswith(prefix)


def _hash_unindexed_files(root: Path, indexed: dict[str, str]) -> Iterator[str]:
    root = root.absolute()
    paths = [directory / name for directory, _, names in root.walk() for name in names]
    for path in paths or [root]:
        if get_suffix(str(path)) in MEDIA_SUFFIXES and str(path) not in indexed:
            with suppress(MediaError):
                yield compute_content_hash(path)


def _select_unchanged(files: dict[str, str], root: Path) -> dict[str, str]:
    """Return the `files` that still have their indexed hash and are not links into `root`."""
    real_root = root.resolve()
    current_hashes = file_hashes.hash_files(list(files))
    return {
        path: file_hash
        for (path, file_hash), current_hash in zip(files.items(), current_hashes, strict=True)
        if current_hash == file_hash and not Path(path).resolve().is_relative_to(real_root)
    }
