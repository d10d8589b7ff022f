"""Describes each candidate without regard to any field: the texts around it, its shape and layout.

No feature names a kind of document or a field. The ranker learns which of them a field needs.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from statistics import median

import numpy as np

from cvr_llm.arrays import FloatArray, Int64Array
from cvr_llm.documents.fields.candidates import (
    CHECKED_BOX,
    EMPTY_BOX,
    Candidate,
    Document,
    normalize_text,
)
from cvr_llm.documents.fields.phrases import Phrase

_MAX_LABEL_WORDS = 8
_MAX_GAP = 6  # in line heights
_BLOCK_GAP = 1.9  # A larger gap separates two blocks of lines.
_NEARBY_AMOUNT_COUNT = 6
_LETTER = re.compile(r"[^\W\d_]")
_CHECKBOX = re.compile(f"{CHECKED_BOX}|{EMPTY_BOX}")
# What ends an earlier value on the same line: a long number, an amount, or a separator.
_EARLIER_VALUE = re.compile(r".*(?:\d{4}|\d[.,/]\d\d(?! ?%)|[|•·;]|[a-z]{4}\. (?=[A-Z][a-z]+ ))")
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"\w@\w",
        r"www\.|://|\.[a-z]{2,3}$",
        r"\d[.,]\d\d\b",
        r"\d[.,]\d\d$",
        r"\d\d:\d\d",
        r"\d[-/]\d",
        r"\d \d",
        r"(?<!\d)\d{4,6}(?!\d)",
        r"\d{7}",
        r"^\d",
        r"^0\d",
        r"\d$",
        r"^[-(+]",
        r"[(\[]",
        r":",
        r",",
        r"[,&-]$",
        r"\.$",
        r"[$€£¥₹]",
        r"%",
        r"^\S+$",
    )
]


@dataclass(frozen=True)
class CandidateFeatures:
    """The features of all candidates of a document."""

    texts: list[str]  # unique, normalized by `mask_text`
    text_indices: Int64Array  # [candidate, role], into `texts`; see `_list_role_texts`
    layout: FloatArray  # [candidate, feature]


VALUE_ROLE = 0  # the column of `text_indices` with the candidate's own first line


def mask_text(text: str) -> str:
    """Return `text` as the encoder sees it: in lower case, with every digit replaced by 0."""
    return re.sub(r"\d", "0", text.lower()).strip(" :*=#_|\uff1a")


def compute_features(document: Document) -> CandidateFeatures:
    """Return the features of `document.candidates`, of which there must be at least one."""
    page_candidates = defaultdict(list)
    for candidate in document.candidates:
        page_candidates[candidate.phrases[0].page_index].append(candidate)
    text_indices: dict[str, int] = {}
    role_rows, layout_rows = [], []
    for page_index, candidates in page_candidates.items():
        page = _PageStatistics(document.page_rows[page_index], candidates)
        page_position = [page_index == 0, page_index == len(document.pages) - 1]
        for candidate in candidates:
            label, label_features = _find_label(candidate)
            header = page.find_header(candidate)
            texts = map(mask_text, _list_role_texts(candidate, label, header))
            role_rows.append([text_indices.setdefault(text, len(text_indices)) for text in texts])
            layout_rows.append(
                [
                    *page_position,
                    *label_features,
                    *_describe_shape(candidate),
                    *_describe_neighbours(candidate),
                    *page.describe_position(candidate, header),
                    *page.describe_value(candidate),
                ]
            )
    layout = np.array(layout_rows, np.float32)
    return CandidateFeatures(list(text_indices), np.array(role_rows, np.int64), layout)


def _list_role_texts(candidate: Candidate, label: str, header: Phrase | None) -> list[str]:
    first, last, lines = candidate.phrases[0], candidate.phrases[-1], candidate.lines
    block_top = first
    for _ in range(_MAX_GAP):
        if block_top.above and block_top.measure_gap(block_top.above) < _BLOCK_GAP:
            block_top = block_top.above
    suffix = last.text[candidate.end :].strip() or _get_text(last.after)
    return [
        lines[0],
        lines[-1],
        lines[len(lines) // 2 - (len(lines) > 3)] if len(lines) > 2 else "",
        label,
        " ".join(suffix.split()[:3]),
        _get_text(header),
        _get_text(first.above),
        _get_text(last.below),
        "" if block_top is first else block_top.text,
        _get_text(block_top.above),
    ]


def _get_text(phrase: Phrase | None) -> str:
    return phrase.text if phrase else ""


def _find_label(candidate: Candidate) -> tuple[str, list[float]]:
    """Return the nearest words to the left of `candidate`, and features of their position."""
    phrase = candidate.phrases[0]
    prefix = phrase.text[: candidate.start]
    label, neighbour, skipped_count = _trim_label(prefix), phrase.before, 0
    is_inline = len(_LETTER.findall(label)) > 3  # Fewer letters may be only a currency.
    while neighbour and not is_inline:
        words = _trim_label(neighbour.text) or neighbour.text
        if len(_LETTER.findall(words)) > 1:
            label = f"{words} {label}".strip()
            if len(_LETTER.findall(label)) > 3 or ":" in words:
                break
        else:
            skipped_count += any(map(str.isdecimal, words))
        neighbour = neighbour.before
    has_colon = label.rstrip(" $€£#").endswith(":") or prefix.rstrip().endswith(":")
    gap = (phrase.left - phrase.before.right) / phrase.height if phrase.before else 0
    features = [
        bool(label),
        is_inline,
        has_colon,
        min(skipped_count, 3) / 3,
        math.log1p(max(gap, 0)) / 3,
        any(map(str.isdecimal, prefix)),
        bool(re.search(r"[$€£¥₹] ?$", prefix)),
        bool(re.search(r"[^\W\d]$", prefix)),
        bool(re.search(r"\d ?$", prefix)),
        bool(re.search(rf"(?:{CHECKED_BOX}) ?$", prefix)),
        bool(re.search(rf"(?:{EMPTY_BOX}) ?$", prefix)),
    ]
    return " ".join(label.split()[-_MAX_LABEL_WORDS:]), features


def _trim_label(text: str) -> str:
    text = _CHECKBOX.split(text)[0]
    earlier = _EARLIER_VALUE.match(text)
    label = text[earlier.end() if earlier else 0 :].strip()
    return label if _LETTER.search(label) else ""


def _describe_shape(candidate: Candidate) -> list[float]:
    text, last = candidate.text, candidate.phrases[-1]
    suffix = last.text[candidate.end :]
    return [
        candidate.type == "number",
        candidate.type == "date",
        len(candidate.phrases) > 1,
        len(candidate.phrases) / 4,
        math.log(len(text)) / 3,
        sum(map(str.isdecimal, text)) / len(text),
        sum(map(str.isalpha, text)) / len(text),
        sum(map(str.isupper, text)) / len(text),
        min(sum(map(str.isdecimal, text)), 24) / 12,
        *(bool(shape.search(text)) for shape in _SHAPES),
        candidate.start == 0,
        not suffix,
        *(suffix.lstrip().startswith(mark) for mark in ":%(,"),
        suffix[:1].isalpha(),
        suffix.lstrip()[:1].isdecimal(),
        bool(re.match(r" ?[$€£¥₹]", suffix)),
        text.count("(") != text.count(")"),
        min(sum(":" in line for line in candidate.lines[1:]), 2),
        any(not _LETTER.search(line) for line in candidate.lines),
    ]


def _describe_neighbours(candidate: Candidate) -> list[float]:
    first, last = candidate.phrases[0], candidate.phrases[-1]
    pairs = list(pairwise(candidate.phrases))
    features = [
        first.before is not None,
        last.after is not None,
        sum(bool(phrase.before) for phrase in candidate.phrases[1:]) / 2,
        max((a.measure_gap(b) for a, b in pairs), default=0) / 2,
        max((_measure_misalignment(a, b) for a, b in pairs), default=0),
        max((abs(math.log(a.height / b.height)) for a, b in pairs), default=0) * 2,
    ]
    for phrase, neighbour in ((first, first.above), (last, last.below)):
        if neighbour is None:
            features += [0] * 9
            continue
        features += [
            1,
            min(phrase.measure_gap(neighbour), _MAX_GAP) / 3,
            _measure_misalignment(phrase, neighbour),
            math.log(phrase.height / neighbour.height) * 2,
            neighbour.text.endswith(":"),
            ":" in neighbour.text,
            neighbour.text.endswith((",", "&", "-")),
            sum(map(str.isdecimal, neighbour.text)) / len(neighbour.text),
            neighbour.before is not None or neighbour.after is not None,
        ]
    return features


def _measure_misalignment(first: Phrase, second: Phrase) -> float:
    """Return 0 for phrases that share a left edge, a right edge or a centre, and at most 1."""
    left, right = first.left - second.left, first.right - second.right
    return min(min(abs(left), abs(right), abs(left + right) / 2) / first.height / 2, 1)


class _PageStatistics:
    """What a candidate is compared with: the page's extent, table headers and other values."""

    def __init__(self, rows: Sequence[list[Phrase]], candidates: Sequence[Candidate]) -> None:
        phrases = [phrase for row in rows for phrase in row]
        self._rows = rows
        self._left = min(phrase.left for phrase in phrases)
        self._width = max(1, max(phrase.right for phrase in phrases) - self._left)
        self._height = median(phrase.height for phrase in phrases)
        self._header_rows: list[list[Phrase]] = []  # for each row, the nearest header above it
        header: list[Phrase] = []
        for row in rows:
            self._header_rows.append(header)
            text = "".join(phrase.text for phrase in row)
            if len(row) > 1 + (":" in text) and not any(map(str.isdecimal, text)):
                header = row
        self._occurrences: dict[float | str, list[Candidate]] = defaultdict(list)
        for candidate in candidates:
            self._occurrences[_get_identity(candidate)].append(candidate)
        numbers = [candidate for candidate in candidates if candidate.type == "number"]
        self._row_number_counts = Counter(number.phrases[0].row_index for number in numbers)
        amounts = [number for number in numbers if re.search(r"[.,]\d\d$", number.text)]
        amounts = amounts or [number for number in numbers if not number.text.isdecimal()]
        self._cents = [round(100 * abs(float(amount.value or 0))) for amount in amounts]
        self._amount_indices = {amount: index for index, amount in enumerate(amounts)}
        self._distinct_cents = sorted(set(self._cents))
        self._dates = sorted({str(c.value) for c in candidates if c.type == "date"})
        self._first_date = next((c for c in candidates if c.type == "date"), None)

    def find_header(self, candidate: Candidate) -> Phrase | None:
        """Return the cell above `candidate` in the nearest row of several cells without digits."""
        left, right = candidate.words[0]["layout_box"][0], candidate.words[-1]["layout_box"][2]
        cells = self._header_rows[candidate.phrases[0].row_index]
        return max(cells, key=lambda c: min(c.right, right) - max(c.left, left), default=None)

    def describe_position(self, candidate: Candidate, header: Phrase | None) -> list[float]:
        phrase = candidate.phrases[0]
        row = self._rows[phrase.row_index]
        header_row = self._header_rows[phrase.row_index]
        return [
            (phrase.left - self._left) / self._width,
            (phrase.right - self._left) / self._width,
            phrase.row_index / len(self._rows),
            math.log1p(phrase.row_index) / 3,
            phrase.row_index == 0,
            math.log(phrase.height / self._height) * 2,
            min(len(row), 6) / 3,
            min(self._row_number_counts[phrase.row_index], 6) / 3,
            header is not None,
            header is phrase.above,
            len(row) == len(header_row),
            min(len(header_row), 6) / 3,
            math.log1p(phrase.row_index - header.row_index) / 2 if header else 0,
            _measure_misalignment(phrase, header) if header else 1,
        ]

    def describe_value(self, candidate: Candidate) -> list[float]:
        occurrences = self._occurrences[_get_identity(candidate)]
        is_date = candidate.type == "date"
        features = [
            math.log(len(occurrences)),
            occurrences[0] is candidate,
            occurrences[-1] is candidate,
            candidate is self._first_date,
            is_date and candidate.value == self._dates[0],
            is_date and candidate.value == self._dates[-1],
            candidate.value == 0,
            candidate in self._amount_indices,
        ]
        if (index := self._amount_indices.get(candidate)) is None or not self._cents[index]:
            return features + [0] * 7
        cents = self._cents[index]
        before = list(filter(None, self._cents[max(0, index - _NEARBY_AMOUNT_COUNT) : index]))
        after = list(filter(None, self._cents[index + 1 : index + 1 + _NEARBY_AMOUNT_COUNT]))
        larger_count = len(self._distinct_cents) - 1 - self._distinct_cents.index(cents)
        return [
            *features,
            larger_count == 0,
            math.log1p(larger_count) / 2,
            cents / self._distinct_cents[-1],
            any(a + b == cents for a, b in combinations(before, 2)),
            any(a - b == cents for a, b in combinations(after, 2)),
            any(b - a == cents for a, b in combinations(after, 2)),
            any(abs(a - b) == cents for a, b in combinations(before, 2)),
        ]


def _get_identity(candidate: Candidate) -> float | str:
    return normalize_text(candidate.text) if candidate.value is None else candidate.value
