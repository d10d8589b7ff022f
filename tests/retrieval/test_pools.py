import math
import multiprocessing
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.arrays import l2_normalize
from cvr_llm.errors import FatalError, InputError
from cvr_llm.retrieval.pools.pool import ExemplarPool
from cvr_llm.retrieval.pools.records import Exemplar
from cvr_llm.retrieval.pools.term_matrix import TermMatrix, tokenize_words
from tests.helpers import find_free_port, get_executable_path, run_server

ENCODER = SimpleNamespace(name="one", fingerprint="1")


def make_entry(number, **fields):
    rng = np.random.default_rng(number)
    text = " ".join(f"w{word}" for word in rng.zipf(1.3, 25) % 3000)
    defaults = {"id": str(number), "question": "Why?", "answer": f"answer {number}"}
    defaults |= {"descriptions": [text], "pictures": [f"image {number}"]}
    return Exemplar(**defaults | fields), l2_normalize(rng.normal(size=32))


def search_ids(pool, query, **options):
    return [exemplar.id for exemplar, _ in pool.search_exemplars(*query, **options)]


def add_and_retrieve(numbers):
    pool = ExemplarPool("shared")
    for number in numbers:
        pool.add_exemplars([make_entry(number)], ENCODER)
        assert str(number) in search_ids(
            pool, (make_entry(5000)[0], make_entry(number)[1]), retrieval="multimodal"
        )


def build_reference_scorer(texts):
    """Return a plain implementation of the paper's equation 3b."""
    term_counts = [Counter(tokenize_words(text)) for text in texts]
    document_frequencies = Counter(term for counts in term_counts for term in counts)
    mean_length = np.mean([counts.total() for counts in term_counts])

    def vectorize(counts):
        half_saturation = 1.5 * (0.25 + 0.75 * counts.total() / mean_length)
        weights = {}
        for term in counts.keys() & document_frequencies.keys():
            document_count = document_frequencies[term]
            idf = math.log(1 + (len(texts) - document_count + 0.5) / (document_count + 0.5))
            weights[term] = idf * counts[term] / (counts[term] + half_saturation)
        norm = math.hypot(*weights.values())
        return {term: weight / norm for term, weight in weights.items()}

    vectors = list(map(vectorize, term_counts))

    def compute_cosines(text):
        query = vectorize(Counter(tokenize_words(text))).items()
        return np.array(
            [sum(weight * vector.get(term, 0) for term, weight in query) for vector in vectors]
        )

    return compute_cosines


@given(
    st.lists(st.text("ab c", min_size=1).map("x {}".format), min_size=1, max_size=6),
    st.text("abx c"),
)
def test_text_similarities_match_reference(texts, query):
    assert TermMatrix.from_texts(texts).compute_similarities(query) == pytest.approx(
        build_reference_scorer(texts)(query), abs=1e-5
    )


def test_hybrid_top_k_matches_brute_force():
    entries, pool = [make_entry(number) for number in range(10_000)], ExemplarPool("large")
    pool.add_exemplars(entries, ENCODER)
    compute_cosines = build_reference_scorer([exemplar.retrieval_text for exemplar, _ in entries])
    embeddings, matches = np.array([embedding for _, embedding in entries]), []
    for number in range(50):
        (question, embedding), alpha = make_entry(20_000 + number), [1, 0.3, 2][number % 3]
        expected = np.argsort(
            -(alpha * embeddings @ embedding + compute_cosines(question.retrieval_text))
        )[:4]
        matches += list(
            np.array(search_ids(pool, (question, embedding), alpha=alpha), int) == expected
        )
    assert np.mean(matches) >= 0.99


def test_retrieval_modes():
    pool = ExemplarPool("modes")
    pool.add_exemplars([make_entry(number) for number in range(30)], ENCODER)
    query = make_entry(99, descriptions=make_entry(3)[0].descriptions)[0], make_entry(7)[1]
    assert search_ids(pool, query, k=1, retrieval="text") == ["3"]
    assert search_ids(pool, query, k=1, retrieval="multimodal") == ["7"]
    samples = [search_ids(pool, query, retrieval="random", seed=seed) for seed in (0, 0, 1)]
    assert samples[0] == samples[1] != samples[2]


@pytest.mark.parametrize("retrieval", ["hybrid", "random", "text", "multimodal"])
def test_leaking_exemplars_are_excluded(retrieval):
    pool, generic_entries = (
        ExemplarPool("leaks"),
        [make_entry(number, answer="Yes") for number in (3, 4, 5)],
    )
    pool.add_exemplars(
        [
            make_entry(0),
            make_entry(1, pictures=["image 0", "other"]),
            make_entry(2),
            *generic_entries,
        ],
        ENCODER,
    )
    query = make_entry(0, options=["ANSWER 2", "yes"])
    assert sorted(search_ids(pool, query, k=9, retrieval=retrieval)) == ["3", "4", "5"]


def test_add_keeps_gold_and_rejects_other_encoder():
    pool = ExemplarPool("gold")
    assert search_ids(pool, make_entry(0)) == []
    pool.add_exemplars([make_entry(1, gold=True)], ENCODER)
    pool.add_exemplars([make_entry(1, answer="a guess")], ENCODER)
    assert [exemplar.answer for exemplar in pool.list_exemplars()] == ["answer 1"]
    with pytest.raises(InputError, match="encoded by one"):
        pool.add_exemplars([make_entry(2)], SimpleNamespace(name="two", fingerprint="2"))


def test_missing_or_corrupt_indexes_are_rebuilt(home):
    pool, directory = ExemplarPool("rebuilt"), home / "data" / "pools" / "rebuilt"
    pool.add_exemplars([make_entry(number) for number in range(9)], ENCODER)
    expected_ids = search_ids(pool, make_entry(50))
    pool._close_index()
    shutil.rmtree(directory / "index")
    (directory / "chroma" / "chroma.sqlite3").write_bytes(b"damaged" * 999)
    assert search_ids(pool, make_entry(50)) == expected_ids
    pool.remove_exemplars(expected_ids[:1])
    assert search_ids(pool, make_entry(50))[0] != expected_ids[0]


@pytest.mark.parametrize("name", ["keys.json", "vectors.npy", "terms.json", "terms.npz"])
def test_truncated_index_file_is_rebuilt(home, name):
    pool = ExemplarPool("truncated")
    pool.add_exemplars([make_entry(number) for number in range(9)], ENCODER)
    expected_ids = search_ids(pool, make_entry(50))
    pool._close_index()
    (path,) = home.glob(f"data/pools/truncated/index/*/{name}")
    path.write_bytes(path.read_bytes()[:20])
    assert search_ids(pool, make_entry(50)) == expected_ids


def test_newer_schema_version_is_rejected(home):
    ExemplarPool("later").add_exemplars([make_entry(1)], ENCODER)
    with closing(sqlite3.connect(home / "data/pools/later/records.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(FatalError, match="later release"):
        len(ExemplarPool("later"))


def fill_pool_from_two_processes():
    add_and_retrieve([0])
    with multiprocessing.get_context("spawn").Pool(2) as processes:
        processes.map(add_and_retrieve, [range(1, 7), range(7, 13)])
    return sorted(
        map(int, search_ids(ExemplarPool("shared"), make_entry(99), k=20, retrieval="multimodal"))
    )


def test_concurrent_processes_share_pool():
    assert fill_pool_from_two_processes() == list(range(13))


def test_chroma_server_replaces_embedded_client(tmp_path, monkeypatch, home):
    port = find_free_port()
    command = [
        get_executable_path("chroma"),
        "run",
        "--path",
        tmp_path,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with run_server(command, port, tmp_path / "log") as url:
        monkeypatch.setenv("CVR_CHROMA_URL", url)
        assert fill_pool_from_two_processes() == list(range(13))
    assert not (home / "data/pools/shared/chroma").exists()
