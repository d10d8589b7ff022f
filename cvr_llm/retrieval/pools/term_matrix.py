"""Cosine similarity between BM25-weighted term vectors (CVR-LLM, equation 3b)."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import sparse

from cvr_llm.arrays import FloatArray, l2_normalize
from cvr_llm.retrieval import bm25

_K1 = 1.5


def tokenize_words(text: str) -> list[str]:
    """Return the case-folded words of `text`."""
    return re.findall(r"\w+", text.casefold())


@dataclass(frozen=True)
class _Vectorizer:
    """The vocabulary and statistics of a corpus. The fields are the keys of terms.json."""

    columns: dict[str, int]  # by term
    idf: list[float]  # by column
    mean_length: float

    def vectorize_terms(self, term_counts: Counter[str]) -> tuple[list[int], FloatArray]:
        """Return the columns and values of a text's sparse unit vector, without unknown terms."""
        terms = [term for term in term_counts if term in self.columns]
        columns = [self.columns[term] for term in terms]
        frequencies = np.array([term_counts[term] for term in terms], float)
        idf = np.array([self.idf[column] for column in columns])
        relative_length = term_counts.total() / self.mean_length
        weights = idf * bm25.saturate_frequencies(frequencies, relative_length, _K1)
        return columns, l2_normalize(weights)


@dataclass(frozen=True)
class TermMatrix:
    """A unit term vector for each text of a corpus."""

    vectorizer: _Vectorizer
    matrix: sparse.csc_array  # [texts, terms], by column, so that a query reads only its terms

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> TermMatrix:
        """Index `texts`, of which there must be at least one."""
        term_counts = [Counter(tokenize_words(text)) for text in texts]
        document_frequencies = Counter(chain.from_iterable(term_counts))
        vectorizer = _Vectorizer(
            columns={term: column for column, term in enumerate(document_frequencies)},
            idf=bm25.compute_idf(list(document_frequencies.values()), len(texts)).tolist(),
            mean_length=sum(counts.total() for counts in term_counts) / len(texts) or 1,
        )
        columns, values = zip(*map(vectorizer.vectorize_terms, term_counts), strict=True)
        row_offsets = np.cumsum([0, *map(len, columns)])
        matrix = sparse.csr_array(
            (np.concatenate(values), np.concatenate(columns).astype(np.int32), row_offsets),
            shape=(len(texts), len(document_frequencies)),
        )
        return cls(vectorizer, matrix.tocsc())

    @classmethod
    def from_directory(cls, directory: Path) -> TermMatrix:
        """Read the files of `save_to_directory`. Older releases stored further keys."""
        fields = json.loads((directory / "terms.json").read_bytes())
        vectorizer = _Vectorizer(fields["columns"], fields["idf"], fields["mean_length"])
        return cls(vectorizer, sparse.load_npz(directory / "terms.npz"))

    def save_to_directory(self, directory: Path) -> None:
        """Write terms.json and terms.npz to `directory`."""
        (directory / "terms.json").write_text(json.dumps(vars(self.vectorizer)))
        sparse.save_npz(directory / "terms.npz", self.matrix, compressed=False)

    def compute_similarities(self, text: str) -> FloatArray:
        """Return the cosine similarity of `text` to each indexed text, shape [texts]."""
        columns, values = self.vectorizer.vectorize_terms(Counter(tokenize_words(text)))
        return np.asarray(self.matrix[:, columns] @ values)
