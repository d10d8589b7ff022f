"""Fuzzy matching of a generated answer to the source lines that it quotes.

A small model drops and changes characters when it copies text, so the source is more accurate.
"""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

_MIN_ANSWER_LENGTH = 20  # characters
_MAX_SPAN_LINES = 6
_MIN_SIMILARITY = 0.75
_NUMBER = re.compile(r"\d+")


def align_to_source(answer: str, lines: Sequence[str]) -> str:
    """Return the span of consecutive `lines` that is most similar to `answer`.

    If `answer` is short or no span is similar enough, return `answer` with normalized whitespace.
    """
    answer = " ".join(answer.split())
    if len(answer) < _MIN_ANSWER_LENGTH:
        return answer
    # "The subtotal is 41.20" resembles "The total is 45.90", but must not replace it.
    required_numbers = set(_NUMBER.findall(answer)) & set(_NUMBER.findall(" ".join(lines)))
    matcher = SequenceMatcher(b=answer.casefold(), autojunk=False)
    best_span, best_similarity = answer, _MIN_SIMILARITY
    for start in range(len(lines)):
        for end in range(start + 1, min(start + _MAX_SPAN_LINES, len(lines)) + 1):
            span = " ".join(lines[start:end])
            if not required_numbers.issubset(_NUMBER.findall(span)):
                continue
            matcher.set_seq1(span.casefold())
            if matcher.quick_ratio() > best_similarity and matcher.ratio() > best_similarity:
                best_span, best_similarity = span, matcher.ratio()
    return best_span
