"""The index of whole-file embeddings, and the discovery of the files that go into it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cvr_llm import config
from cvr_llm.arrays import FloatArray
from cvr_llm.errors import InputError, MediaError
from cvr_llm.indexing.indexer import (
    LOOKUP_BATCH_SIZE,
    HashedFile,
    Indexer,
    ProgressCallback,
    retry_duplicates,
)
from cvr_llm.media.discovery import find_media
from cvr_llm.media.files import get_suffix
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.media.image.revisions import REVISED_SUFFIXES, get_decoder_revision
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models import registry
from cvr_llm.models.clip.encoder import Clip
from cvr_llm.storage import cache, file_hashes, image_references
from cvr_llm.storage.sorted_directory.journal import find_sorted_copies

_BATCH_SIZE_PER_CPU = 32  # Progress is reported after each batch.
_MAX_CPU_COUNT = 8  # Further CPUs do not increase the batch size.


def find_input_files(paths: Sequence[str], frame_directories: bool = False) -> list[str]:
    """Expand a user's paths into media files.

    Args:
        paths: Files, directories, and references to uploaded images. An image that was uploaded
            twice is listed twice.
        frame_directories: Treat a directory of frames as one video.

    Raises:
        InputError: There are no media files.
    """
    files: list[str] = []
    for is_uploaded, group in groupby(paths, image_references.is_stored_image):
        if is_uploaded:
            files += (str(image_references.get_source_path(source)) for source in group)
        else:
            files += find_media(
                list(group), frame_directories=frame_directories, find_copies=find_sorted_copies
            )
    if not files:
        raise InputError(f"No image, video or shape was found in {paths[0]}: check the path.")
    return files


@dataclass(frozen=True)
class FileIndex:
    """Files' embeddings, stored by content hash so that each file is decoded and encoded once.

    Attributes:
        encoder: The name of a CLIP-like model.
        exact: Use the unquantized model and full-size images.
        frame_sampler: Selects video frames, document pages or views of a shape.
    """

    encoder: str
    exact: bool
    frame_sampler: FrameSampler

    @property
    def clip(self) -> Clip:
        return registry.get_clip_model(self.encoder, self.exact)

    def add_files(
        self,
        paths: Sequence[str],
        *,
        ray_address: str | None = None,
        progress: ProgressCallback = lambda *_: None,
    ) -> list[str | MediaError]:
        """Embed the files that are not yet indexed, and return each path's hash or error."""
        indexer = Indexer[FloatArray](
            are_stored=self._are_stored,
            compute=self.embed_files,
            save=self._save_embeddings if ray_address else None,
            batch_size=_BATCH_SIZE_PER_CPU * min(config.get_cpu_count(), _MAX_CPU_COUNT),
            ray_address=ray_address,
            progress=progress,
        )
        return indexer.add_files(paths)

    def embed_files(self, files: Sequence[HashedFile]) -> list[FloatArray | MediaError]:
        """Return each file's embeddings [1 + tiles, dim] or error. Row 0 is the whole file.

        Embeddings that are not in the index are computed and stored.
        """
        return retry_duplicates(self._embed_batch, files)

    def iter_embedding_batches(
        self, files: Sequence[HashedFile]
    ) -> Iterator[tuple[FloatArray, NDArray[np.intp]]]:
        """Yield embeddings [rows, dim], with each row's index in `files` [rows].

        Only one batch is in memory at a time. Unreadable files are skipped.
        """
        for start in range(0, len(files), LOOKUP_BATCH_SIZE):
            results = enumerate(self.embed_files(files[start : start + LOOKUP_BATCH_SIZE]), start)
            by_file = {index: rows for index, rows in results if not isinstance(rows, MediaError)}
            if by_file:
                row_counts = [len(rows) for rows in by_file.values()]
                yield np.concatenate(list(by_file.values())), np.repeat(list(by_file), row_counts)

    def get_lazy_image(self, path: str, content_hash: str) -> LazyImage:
        """Return the file's frames. Loading them fails if it no longer has `content_hash`."""

        def load_frames(min_side: int | None) -> list[Image.Image]:
            frames = self.frame_sampler.load_frames(Path(path), min_side)
            file_hashes.check_unchanged(path, content_hash)
            return frames

        return LazyImage(self._get_key(path, content_hash), load_frames)

    def _are_stored(self, files: Sequence[HashedFile]) -> list[bool]:
        keys = [self._get_key(*file) for file in files]
        stored_keys = self.clip.find_stored_keys(keys)
        return [key in stored_keys for key in keys]

    def _embed_batch(self, files: Sequence[HashedFile]) -> list[FloatArray | MediaError]:
        return self.clip.embed_images_with_tiles([self.get_lazy_image(*file) for file in files])

    def _save_embeddings(self, file: HashedFile, embeddings: FloatArray) -> None:
        self.clip.save_embeddings({self._get_key(*file): embeddings})

    def _get_key(self, path: str, content_hash: str) -> str:
        suffix = get_suffix(path)
        key = content_hash + _get_sampler_key(self.frame_sampler, suffix)
        return key + _get_cached_revision(path, content_hash) if suffix in REVISED_SUFFIXES else key


def _get_cached_revision(path: str, content_hash: str) -> str:
    """Return `get_decoder_revision(path)`, so that a rerun opens no unchanged file.

    The cache entry has no recorded source, which would cost a write on every lookup. After
    `cvr cache --forget` it is rebuilt from the file's header, without decoding.
    """

    def read_header() -> str:
        file_hashes.check_unchanged(path, content_hash)
        return get_decoder_revision(Path(path))

    try:
        key = cache.make_key("decoder revision", content_hash, get_suffix(path))
        return cache.get_or_compute(key, read_header)
    except MediaError:  # Decoding the file reports it.
        return ""


@lru_cache(256)
def _get_sampler_key(sampler: FrameSampler, suffix: str) -> str:
    return sampler.get_cache_key(Path(f"any{suffix}"))
