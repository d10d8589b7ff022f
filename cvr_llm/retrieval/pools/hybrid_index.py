"""Hybrid retrieval by `alpha * embedding similarity + text similarity` (CVR-LLM, equation 5).

As in Fagin's threshold algorithm, the best candidates of each index give an upper bound on the
scores of the other exemplars, so most embeddings are never read.
"""

import json
import shutil
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray
from cvr_llm.retrieval.pools.records import RecordStore
from cvr_llm.retrieval.pools.term_matrix import TermMatrix
from cvr_llm.retrieval.pools.vector_index import VectorIndex

_EXTRA_CANDIDATES = 100  # beyond `k`, from each of the two indexes
_MAX_GATHER_FRACTION = 0.2  # For more rows, multiplying the whole matrix is faster than copying.


class HybridIndex:
    """The embeddings and BM25 vectors of one revision of a pool.

    The first process that needs them builds them from the records, and the others load them.
    """

    def __init__(self, pool_directory: Path, records: RecordStore) -> None:
        self.revision = records.get_metadata("revision")
        # "1" is the version of the file format.
        directory = pool_directory / "index" / f"1-{self.revision}"
        if not (directory / "keys.json").exists():
            _build_files(directory, records)
        self.keys: list[str] = json.loads((directory / "keys.json").read_bytes())
        self._embeddings: FloatArray = np.asarray(np.load(directory / "vectors.npy", mmap_mode="r"))
        self._term_matrix = TermMatrix.from_directory(directory)
        self._row_by_key = {key: row for row, key in enumerate(self.keys)}
        name = f"{pool_directory.resolve()} {records.get_metadata('encoder')}"
        self._chroma = VectorIndex(pool_directory / "chroma", name, self.keys, self._embeddings)

    def close(self) -> None:
        self._chroma.close()

    def find_top_k(
        self,
        embedding: FloatArray | None,
        text: str,
        weights: tuple[float, float],
        k: int,
        excluded_keys: set[str],
    ) -> list[tuple[str, float]]:
        """Return the keys and scores of the `k` best exemplars, best first.

        Args:
            embedding: The query's unit embedding, shape [dimensions]. None if its weight is 0.
            text: The query's text.
            weights: The weights of the embedding similarity and of the text similarity.
            k: The maximum number of results.
            excluded_keys: Exemplars that must not be returned.
        """
        embedding_weight, text_weight = weights
        query = self._embeddings[0] if embedding is None else embedding  # arbitrary, at weight 0
        text_scores = text_weight * self._term_matrix.compute_similarities(text)
        text_scores[[self._row_by_key[key] for key in excluded_keys]] = -np.inf

        def rank_rows(rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], FloatArray]:
            scores = embedding_weight * self._compute_similarities(rows, query) + text_scores[rows]
            order = np.argsort(-scores, kind="stable")[:k]
            return rows[order], scores[order]

        count = min(len(self.keys), _EXTRA_CANDIDATES + k)
        nearest_keys = self._chroma.find_nearest(query, count)
        nearest_rows = np.array([self._row_by_key[key] for key in nearest_keys])
        candidate_rows = np.union1d(nearest_rows, np.argpartition(-text_scores, count - 1)[:count])
        _, candidate_scores = rank_rows(candidate_rows)
        # No other row is more similar than the least similar of `nearest_rows`.
        upper_bound = embedding_weight * self._compute_similarities(nearest_rows, query).min()
        unpruned_rows = np.flatnonzero(text_scores + upper_bound >= candidate_scores[-1])
        rows, scores = rank_rows(np.union1d(candidate_rows, unpruned_rows))
        results = zip(rows, scores.tolist(), strict=True)
        return [(self.keys[row], score) for row, score in results if score > -np.inf]

    def _compute_similarities(self, rows: NDArray[np.intp], query: FloatArray) -> FloatArray:
        if len(rows) < _MAX_GATHER_FRACTION * len(self.keys):
            return np.asarray(self._embeddings[rows] @ query)
        return np.asarray((self._embeddings @ query)[rows])


def _build_files(directory: Path, records: RecordStore) -> None:
    """Write the index files to `directory`, and delete those of other revisions."""
    shutil.rmtree(directory.parent, ignore_errors=True)
    directory.mkdir(parents=True)
    rows = ((exemplar.key, exemplar.retrieval_text, embedding) for exemplar, embedding in records)
    keys, texts, embeddings = zip(*rows, strict=True)
    np.save(directory / "vectors.npy", np.stack(embeddings))
    TermMatrix.from_texts(texts).save_to_directory(directory)
    (directory / "keys.json").write_text(json.dumps(keys))  # Written last, to mark completion.
