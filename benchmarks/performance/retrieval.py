"""Time the hybrid top-4 search of a large pool, against rank-bm25 and a brute-force cosine.

The pool is synthetic. A record has 60 Zipf-distributed words, and a 1,024-dimensional embedding in
a 32-dimensional subspace, which approximates the embeddings of one image domain.
"""

import argparse
import tempfile
from time import perf_counter
from types import SimpleNamespace

import numpy as np
from rank_bm25 import BM25Okapi

from cvr_llm.arrays import l2_normalize
from cvr_llm.retrieval.pools.pool import ExemplarPool
from cvr_llm.retrieval.pools.records import Exemplar
from cvr_llm.retrieval.pools.term_matrix import TermMatrix, tokenize_words

QUERY_COUNT = 50
BASELINE_QUERY_COUNT = 10
TOP_K = 4


def generate_entries(count):
    """Return `count` pairs of an exemplar, whose id is its index, and its embedding."""
    rng = np.random.default_rng(0)
    coordinates = rng.normal(size=(count, 32)).astype(np.float32)
    embeddings = l2_normalize(coordinates @ rng.normal(size=(32, 1024)).astype(np.float32))
    entries = []
    for index, word_ids in enumerate(rng.zipf(1.2, (count, 60)) % 20_000):
        text = " ".join(f"w{word_id}" for word_id in word_ids)
        exemplar = Exemplar(
            id=str(index), question="Why?", answer="So.", descriptions=[text], pictures=[str(index)]
        )
        entries.append((exemplar, embeddings[index]))
    return entries


def time_pool(entries, queries):
    """Return the seconds per query, and the indices that each query retrieved."""
    with tempfile.TemporaryDirectory() as directory:
        pool = ExemplarPool(directory)
        start = perf_counter()
        pool.add_exemplars(entries, SimpleNamespace(name="synthetic", fingerprint="0"))
        pool.search_exemplars(*queries[-1])
        print(f"Storing and indexing {len(entries):,} exemplars: {perf_counter() - start:.0f} s")
        start = perf_counter()
        results = [
            [int(exemplar.id) for exemplar, _ in pool.search_exemplars(*query)] for query in queries
        ]
        return (perf_counter() - start) / len(queries), results


def time_baseline(texts, embeddings, queries):
    """Return the seconds per query."""
    bm25 = BM25Okapi(list(map(tokenize_words, texts)))
    start = perf_counter()
    for exemplar, embedding in queries:
        scores = bm25.get_scores(tokenize_words(exemplar.retrieval_text)) + embeddings @ embedding
        np.argpartition(-scores, TOP_K)
    return (perf_counter() - start) / len(queries)


def compute_recall(texts, embeddings, queries, results):
    """Return the fraction of an exhaustive search's top k that `results` contain."""
    term_matrix, recalls = TermMatrix.from_texts(texts), []
    for (exemplar, embedding), indices in zip(queries, results, strict=True):
        scores = term_matrix.compute_similarities(exemplar.retrieval_text) + embeddings @ embedding
        recalls.append(len(set(indices) & set(np.argsort(-scores)[:TOP_K])) / TOP_K)
    return np.mean(recalls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000, help="number of exemplars")
    size = parser.parse_args().size
    generated = generate_entries(size + QUERY_COUNT)
    entries, queries = generated[:size], generated[size:]
    texts = [exemplar.retrieval_text for exemplar, _ in entries]
    embeddings = np.stack([embedding for _, embedding in entries])
    seconds, results = time_pool(entries, queries)
    baseline_seconds = time_baseline(texts, embeddings, queries[:BASELINE_QUERY_COUNT])
    print(
        f"Per query: baseline {baseline_seconds * 1e3:.0f} ms, cvr {seconds * 1e3:.1f} ms,"
        f" {baseline_seconds / seconds:.0f}x;"
        f" recall {compute_recall(texts, embeddings, queries, results):.3f}"
    )


if __name__ == "__main__":
    main()
