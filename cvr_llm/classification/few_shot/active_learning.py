"""Active learning: greedy maximum coverage of uncertainty on a nearest-neighbour graph."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray

_MIN_NEIGHBOURS = 20
_FILES_PER_NEIGHBOUR = 25  # A neighbourhood grows with the directory.


@dataclass(frozen=True)
class NeighbourGraph:
    """A weighted k-nearest-neighbour graph of n files."""

    # [n, n]: the fraction of file i's uncertainty that labelling file j removes
    coverage: FloatArray

    @classmethod
    def from_embeddings(cls, embeddings: FloatArray) -> NeighbourGraph:
        """Build the graph from unit vectors `embeddings` [n, d]."""
        file_count = len(embeddings)
        neighbour_count = min(max(_MIN_NEIGHBOURS, file_count // _FILES_PER_NEIGHBOUR), file_count)
        cosines = (embeddings @ embeddings.T).clip(0, 1)
        np.fill_diagonal(cosines, 1)
        min_cosines = np.partition(cosines, -neighbour_count, axis=0)[-neighbour_count]
        return cls(np.where(cosines >= min_cosines, cosines, 0))

    def select_queries(
        self, uncertainties: FloatArray, is_labelled: NDArray[np.bool], count: int
    ) -> list[int]:
        """Return up to `count` unlabelled files, each covering the most remaining uncertainty.

        `uncertainties` and `is_labelled` are [n].
        """
        remaining = uncertainties * (1 - self.coverage[:, is_labelled]).prod(axis=1)
        gains = np.where(is_labelled, -np.inf, remaining @ self.coverage)
        selected = []
        for _ in range(min(count, int(np.count_nonzero(~is_labelled)))):
            best = int(gains.argmax())
            selected.append(best)
            neighbours = np.flatnonzero(self.coverage[:, best])
            covered = remaining[neighbours] * self.coverage[neighbours, best]
            remaining[neighbours] -= covered
            gains -= covered @ self.coverage[neighbours]
            gains[best] = -np.inf
        return selected
