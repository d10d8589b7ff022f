"""The persistent store of image embeddings, by encoder and `LazyImage.key`. It never evicts."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cvr_llm.arrays import FloatArray
from cvr_llm.storage.database import Database

# The column `view` holds the image's key, and `width` the embedding dimension.
_database = Database(
    "vectors-1.sqlite",
    "CREATE TABLE IF NOT EXISTS vector"
    " (view TEXT, encoder TEXT, width INTEGER, data BLOB, UNIQUE (view, encoder))",
)


def find_stored_keys(encoder_key: str, image_keys: Sequence[str]) -> set[str]:
    """Return those `image_keys` that have embeddings, without loading them."""
    query = "SELECT view FROM vector WHERE encoder = ? AND view IN"
    return {key for (key,) in _database.select_in(query, image_keys, encoder_key)}


def load_embeddings(encoder_key: str, image_keys: Sequence[str]) -> dict[str, FloatArray]:
    """Return the embeddings [rows, dim] by image key. Missing and corrupt entries are omitted."""
    query = "SELECT view, width, data FROM vector WHERE encoder = ? AND view IN"
    embeddings: dict[str, FloatArray] = {}
    for key, dim, data in _database.select_in(query, image_keys, encoder_key):
        values = np.frombuffer(data, np.float32)
        row_count = len(values) / dim
        if abs(values @ values - row_count) < 1e-3:  # Intact rows have unit norm.
            embeddings[key] = values.reshape(-1, dim)
    return embeddings


def save_embeddings(encoder_key: str, embeddings: Mapping[str, FloatArray]) -> None:
    """Store unit-norm `embeddings` [rows, dim] by image key."""
    rows = [
        (key, encoder_key, array.shape[1], array.astype(np.float32).tobytes())
        for key, array in embeddings.items()
    ]
    _database.execute_many("INSERT OR REPLACE INTO vector VALUES (?, ?, ?, ?)", rows)


def erase_except(hashes: Iterable[str]) -> None:
    """Erase the embeddings of all other files. An image key starts with its content hash."""
    _database.erase("DELETE FROM vector WHERE substr(view, 1, 64) NOT IN selected", hashes)


def clear() -> None:
    erase_except([])


def get_usage() -> tuple[int, int]:
    """Return the number of embedded images, and their size in bytes."""
    return _database.get_usage("vector")
