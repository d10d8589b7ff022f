"""The two factors of an Okapi BM25 term weight: IDF and saturated term frequency."""

import numpy as np
from numpy.typing import ArrayLike

from cvr_llm.arrays import FloatArray

_B = 0.75  # the strength of document length normalization


def compute_idf(document_frequencies: ArrayLike, document_count: int) -> FloatArray:
    """Return Lucene's inverse document frequency, which is positive even for common terms.

    Args:
        document_frequencies: How many documents contain each term, shape [terms].
        document_count: The number of documents.
    """
    frequencies = np.asarray(document_frequencies)
    return np.asarray(np.log1p((document_count - frequencies + 0.5) / (frequencies + 0.5)))


def saturate_frequencies(
    term_frequencies: FloatArray, relative_lengths: FloatArray | float, k1: float
) -> FloatArray:
    """Map term frequencies to 0..`k1 + 1`. One occurrence in an average document gives 1.

    Args:
        term_frequencies: Shape [terms] or [documents, terms].
        relative_lengths: Document length divided by its mean: a scalar, or shape [documents, 1].
        k1: Higher values saturate more slowly.
    """
    half_saturation = k1 * (1 - _B + _B * relative_lengths)
    return np.asarray(term_frequencies * (k1 + 1) / (term_frequencies + half_saturation))
