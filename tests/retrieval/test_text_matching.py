import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rank_bm25 import BM25Okapi

from cvr_llm.retrieval.text_matching import score_text_matches, select_passages

word_lists = st.lists(st.sampled_from(["ab", "cd", "ef", "gh"]), min_size=1)


@given(st.lists(word_lists, min_size=1), word_lists)
def test_scores_proportional_to_rank_bm25(documents, query):
    words = list(set(query))
    reference = BM25Okapi(documents, k1=1.2)
    for word in words:  # Lucene's IDF, instead of one that can be negative
        count = sum(word in document for document in documents)
        reference.idf[word] = math.log1p((len(documents) - count + 0.5) / (count + 0.5))
    expected = reference.get_scores(words)
    scores = score_text_matches(" ".join(words), map(" ".join, documents))
    assert scores * expected.sum() == pytest.approx(expected * scores.sum())
    assert (scores > 0).tolist() == (expected > 0).tolist()


@given(st.text(), st.lists(st.text()))
def test_scores_are_bounded(query, documents):
    scores = score_text_matches(query, documents)
    assert len(scores) == len(documents)
    assert all(0 <= score < 2.2 for score in scores)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("Kedai Papan", "KEDAIPAPAN"),
        ("bookshop", "BOOK SHOP"),
        ("cafe muller", "Café Müller"),
        ("书店", "新华书店北京分店"),
        ("21.90", "Total: 21,90"),
    ],
)
def test_match_ignores_spacing_case_and_accents(query, text):
    assert score_text_matches(query, [text]) == pytest.approx([1])


def test_common_word_has_low_weight():
    scores = score_text_matches("the cat", ["the location", "the end", "the cat", "the total"])
    assert scores[2] > 0.9
    assert max(scores[[0, 1, 3]]) < 0.15


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("rent", "current parent"),
        ("1234", "912 345 678"),
        ("1234", "12.34"),
        ("1234", "51234"),
        ("аренда", "субаренда"),
        ("काम", "कामना"),
    ],
)
def test_no_match_inside_words(query, text):
    assert score_text_matches(query, [text]).tolist() == [0]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("1234", "1,234"),
        ("1234", "INV1234"),
        ("A4", "size A4"),
        ("서점", "서점에서"),
        ("书", "书店"),
    ],
)
def test_match_at_token_boundaries(query, text):
    assert score_text_matches(query, [text]) == pytest.approx([1])


@given(st.integers(0, 200), st.integers(40, 500))
def test_select_passages_keeps_match_within_budget(index, max_characters):
    lines = ["What is in the kiln is hot."] * 200
    lines.insert(index, "Fuse rating: 32 amps")
    passages = select_passages(lines, "What is the fuse rating?", max_characters)
    assert "Fuse rating: 32 amps" in passages
    assert len("\n".join(passages)) <= max_characters


def test_select_passages_omits_weak_matches():
    lines = ["What is in the kiln is hot."] * 400
    lines.insert(200, "Fuse rating: 32 amps")
    assert select_passages(lines, "What is the fuse rating?", 6000) == lines[198:203]
