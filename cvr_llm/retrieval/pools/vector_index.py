"""A pool's HNSW index in Chroma. The caller must hold the pool's lock."""

import os
import shutil
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import chromadb
from chromadb.api.shared_system_client import SharedSystemClient
from chromadb.config import Settings

from cvr_llm.arrays import FloatArray
from cvr_llm.errors import FatalError, summarize_error
from cvr_llm.storage.cache import make_key


class VectorIndex:
    """Approximate nearest-neighbour search by cosine similarity."""

    def __init__(
        self, directory: Path, name: str, keys: Sequence[str], embeddings: FloatArray
    ) -> None:
        """Open the collection `name`, and update it to contain exactly `keys`.

        Args:
            directory: Where Chroma stores its files, unless CVR_CHROMA_URL names a server.
            name: Identifies the pool and its encoder.
            keys: The key of each exemplar.
            embeddings: [exemplars, dimensions]
        """
        dirty_marker = directory.with_name("chroma-unfinished")
        if dirty_marker.exists():  # An earlier update was interrupted.
            shutil.rmtree(directory, ignore_errors=True)
        dirty_marker.touch()
        self._client = _create_client(directory)
        try:
            self._collection = self._client.get_or_create_collection(
                f"cvr-{make_key(name)[:32]}",
                # With the default `ef_search`, recall in a large pool is about 95%.
                configuration={"hnsw": {"space": "cosine", "ef_search": 1000}},
                embedding_function=None,
            )
            self._synchronize_collection(keys, embeddings)
        except BaseException:
            self.close()
            raise
        dirty_marker.unlink()

    def find_nearest(self, embedding: FloatArray, count: int) -> list[str]:
        """Return the keys of the `count` nearest neighbours of `embedding`, shape [dimensions]."""
        results = self._collection.query(query_embeddings=[embedding], n_results=count, include=[])
        return list(results["ids"][0])

    def close(self) -> None:
        """Close the client. An embedded one sees other processes' writes only after reopening."""
        self._client.close()

    def _synchronize_collection(self, keys: Sequence[str], embeddings: FloatArray) -> None:
        batch_size = self._client.get_max_batch_size()
        indexed_keys = {
            key
            for offset in range(0, self._collection.count(), batch_size)
            for key in self._collection.get(include=[], limit=batch_size, offset=offset)["ids"]
        }
        for removed_keys in batched(indexed_keys.difference(keys), batch_size, strict=False):
            self._collection.delete(list(removed_keys))
        new_rows = [row for row, key in enumerate(keys) if key not in indexed_keys]
        for rows in batched(new_rows, batch_size, strict=False):
            self._collection.upsert([keys[row] for row in rows], embeddings[list(rows)])


def _create_client(directory: Path) -> Any:
    settings = Settings(anonymized_telemetry=False, _env_file=None)  # type: ignore[call-arg]
    if not (address := os.environ.get("CVR_CHROMA_URL")):
        try:
            return chromadb.PersistentClient(directory, settings)
        except Exception:
            # Chroma caches a system even if it fails to start, and would reuse it. This method is
            # documented on client objects, but a failed constructor returns none.
            SharedSystemClient.clear_system_cache()
            raise
    try:
        url = urlsplit(address)
        use_tls = url.scheme == "https"
        port = url.port or (443 if use_tls else 80)
        return chromadb.HttpClient(url.hostname or address, port, use_tls, settings=settings)
    except Exception as error:
        raise FatalError(
            f"Cannot reach the Chroma server ({summarize_error(error)}): check CVR_CHROMA_URL."
        ) from error
