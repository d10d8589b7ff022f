"""BM25 scoring and passage selection for OCR text.

Terms are matched by regular expression and not by a fixed tokenization, because OCR drops and
inserts spaces, and Chinese and Japanese have none.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from cvr_llm.arrays import FloatArray
from cvr_llm.retrieval import bm25

_K1 = 1.2
_MIN_SPLIT_LENGTH = 4  # Two short words form a shorter term by chance.
_MIN_MERGED_LENGTH = 6
_MAX_MERGED_WORDS = 4
_CONTEXT_WEIGHTS = (0.3, 0.6, 1, 0.6, 0.3)  # of the lines around a matching line
_MIN_RELATIVE_SCORE = 0.25  # of the best line's score

# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces, and Hangul attaches its particles.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_INDIC = "\u0900-\u0963\u0971-\u0dff"  # \w excludes their vowel signs.
_WORD = re.compile(rf"(?:[^\W_]|[{_INDIC}{_UNSPACED}])+")
_TOKEN = re.compile(rf"[{_UNSPACED}]|\d+|[^\s\d{_UNSPACED}]+")


def score_text_matches(query: str, texts: Iterable[str]) -> FloatArray:
    """Return the BM25 score of each of `texts`, divided by the total IDF of `query`.

    In scripts that have spaces, only whole words match.

    Returns:
        Shape [texts]. 0 for a text with no word of `query`, and about 1 for one with all of them.
    """
    words = _split_words(query)
    patterns = [_compile_term(term) for term in dict.fromkeys(words)]
    merged_words = _list_merged_words(words)
    counts = np.array([_count_terms(patterns, merged_words, text) for text in texts], float)
    if not (patterns and counts.any()):
        return np.zeros(len(counts))
    lengths, frequencies = np.hsplit(counts, [1])
    idf = bm25.compute_idf((frequencies > 0).sum(axis=0), len(frequencies))
    saturated = bm25.saturate_frequencies(frequencies, lengths / lengths.mean(), _K1)
    return np.asarray(saturated @ idf / idf.sum())


def select_passages(lines: Sequence[str], query: str, max_characters: int) -> list[str]:
    """Return the lines at and around the best matches of `query`, in their original order.

    All lines are returned if they total at most `max_characters`, line breaks included.
    Otherwise weak matches are left out, even if they would fit.
    """
    lengths = np.array([len(line) + 1 for line in lines])
    if lengths.sum() <= max_characters:
        return list(lines)
    scores = score_text_matches(" ".join(_split_tokens(query)), lines)
    # The maximum, because a sum would rank a run of weak matches above one strong match.
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(scores, 2), len(_CONTEXT_WEIGHTS))
    relevance = (windows * _CONTEXT_WEIGHTS).max(axis=1)
    ranked = np.argsort(-relevance, kind="stable")
    ranked = ranked[relevance[ranked] >= _MIN_RELATIVE_SCORE * relevance.max()]
    selected = ranked[np.cumsum(lengths[ranked]) <= max_characters]
    return [lines[index] for index in sorted(selected)]


def _compile_term(term: str) -> re.Pattern[str]:
    """Match `term` as whole tokens, even where OCR or a thousands separator has split it."""
    pattern = re.escape(term[0])
    for previous, character in pairwise(term):
        if previous.isdecimal() and character.isdecimal():
            pattern += r"(?: (?=\d{3}\b))?"
        elif len(term) >= _MIN_SPLIT_LENGTH or len(_TOKEN.findall(previous + character)) > 1:
            pattern += " ?"
        pattern += re.escape(character)
    return re.compile(rf"(?<!\S){pattern}(?!\S)")


def _list_merged_words(words: Sequence[str]) -> dict[str, str]:
    """Map each run of `words`, as OCR gives it after losing its spaces, to the spaced run."""
    runs = (
        words[start : start + count]
        for start in range(len(words))
        for count in range(2, _MAX_MERGED_WORDS + 1)
    )
    return {"".join(run): " ".join(run) for run in runs if len("".join(run)) >= _MIN_MERGED_LENGTH}


def _count_terms(
    patterns: Sequence[re.Pattern[str]], merged_words: dict[str, str], text: str
) -> list[int]:
    """Return the length of `text`, and then the frequency of each term."""
    tokens = _split_tokens(text)
    spaced = " ".join(merged_words.get(token, token) for token in tokens)
    return [sum(map(len, tokens)), *(len(pattern.findall(spaced)) for pattern in patterns)]


def _split_tokens(text: str) -> list[str]:
    """Split words further: between letters and digits, and at each unspaced character."""
    return _TOKEN.findall(" ".join(_split_words(text)))


def _split_words(text: str) -> list[str]:
    """Return the words of `text`, without case or accents."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return _WORD.findall(unicodedata.normalize("NFC", unaccented))
