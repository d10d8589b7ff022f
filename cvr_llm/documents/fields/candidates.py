"""Lists the spans of a document that could be a field's value: numbers, dates and text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from cvr_llm.citations import Citation, create_citation
from cvr_llm.documents.fields.conventions import Conventions
from cvr_llm.documents.fields.dates import find_dates
from cvr_llm.documents.fields.numbers import find_numbers
from cvr_llm.documents.fields.phrases import Phrase, build_rows
from cvr_llm.documents.pages import Page
from cvr_llm.documents.words import UNREADABLE, Word

_MAX_LINES = 6
_MAX_LINE_GAP = 2.6  # between centres, in line heights
_MAX_SEGMENTS = 4  # in one span that is not a whole phrase
CHECKED_BOX, EMPTY_BOX = r"[☑☒✓✔]|\[[xX]\]", r"☐|\[ \]"
_DELIMITER = re.compile(
    r"\s*(?:(?<!\d)[:\uff1a](?!//)|:(?!\d|//)|[|•·;#])[\s:#]*"
    rf"|\s[-\u2013\u2014/]\s|,\s|\s?(?=\()|\s?(?:{CHECKED_BOX}|{EMPTY_BOX})\s?"
)
# A word with a digit or "@", alone, and with the digit groups or the unit that follow it.
_CODE = r"[^\s:#(,]*[\d@][^\s,;)]*(?<![.:])"
_TOKENS = [
    re.compile(_CODE),
    re.compile(rf"(?:\(\d+\) ?)?{_CODE}(?: [^\s:a-z]*\d[^\s:,]*)+"),
    re.compile(r"(?<![\w.,])\d[\d.,]* [^\s\d:]{1,12}(?<![.,;])(?=[.,;]?(?:\s|$))"),
    re.compile(r"[$€£¥₹]|(?<![^\W\d])[A-Z]{2,3}(?=\)| ?\d+[.,]\d)|(?<=\d )[A-Z]{3}\b"),
    # Capitalized words inside a sentence.
    re.compile(r"(?<=[a-z]{2} )(?:[A-Z][\w&'-]+ ?)+\b"),
    re.compile(f"{CHECKED_BOX}|{EMPTY_BOX}"),
]
_BARE_LABELS = [re.compile(r"[^\s\d]+ "), re.compile(r"[^\s\d]+ [^\s\d]+ ")]  # without a colon
_BEFORE_CODE = re.compile(r"\D+(?= \S*\d{4})")


@dataclass(eq=False)
class Candidate:
    """The text from offset `start` of the first of `phrases` to offset `end` of the last."""

    phrases: tuple[Phrase, ...]  # from top to bottom
    start: int
    end: int
    type: Literal["string", "number", "date"] = "string"
    value: float | str | None = None  # a number or an ISO 8601 date
    readings: tuple[float | str, ...] = ()  # every value that the text could have
    note: str | None = None  # why `value` is ambiguous

    @cached_property
    def lines(self) -> list[str]:
        lines = [phrase.text for phrase in self.phrases]
        lines[-1] = lines[-1][: self.end]
        lines[0] = lines[0][self.start :]
        return lines

    @cached_property
    def text(self) -> str:
        return " ".join(self.lines)

    @cached_property
    def words(self) -> list[Word]:
        starts = [self.start] + [0] * (len(self.phrases) - 1)
        return [
            word
            for phrase, start, line in zip(self.phrases, starts, self.lines, strict=True)
            for word in phrase.select_words(start, start + len(line))
        ]


@dataclass(frozen=True)
class DocumentPage:
    """The words of a page, and where the page is among the inputs."""

    words: Sequence[Word]
    image: int = 1  # the one-based number of the input
    number: int | None = 1  # one-based; None for an image or a video frame
    scan: Page | None = None  # the page itself, if OCR read the words


class Document:
    """The rows and the candidates of `pages`."""

    def __init__(self, pages: Sequence[DocumentPage]) -> None:
        self.pages = pages
        self.page_rows = [build_rows(page.words, index) for index, page in enumerate(pages)]
        phrases = [phrase for rows in self.page_rows for row in rows for phrase in row]
        conventions = Conventions("\n".join(phrase.text for phrase in phrases))
        self.candidates = [
            candidate
            for phrase in phrases
            for candidate in _list_candidates(phrase, conventions)
            if UNREADABLE not in candidate.text
        ]

    def build_citation(self, candidate: Candidate) -> Citation:
        """Return the page, box and printed text of `candidate`."""
        page = self.pages[candidate.phrases[0].page_index]
        boxes = np.array([word["box"] for word in candidate.words])
        box = [*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist()]
        return create_citation(page.image, page=page.number, box=box, text=candidate.text)


def normalize_text(text: str) -> str:
    """Return `text` without case, spaces and punctuation, unless nothing else would remain."""
    return re.sub(r"[\W_]", "", text.casefold()) or text


def _list_candidates(phrase: Phrase, conventions: Conventions) -> Iterator[Candidate]:
    text, typed = phrase.text, list[Candidate]()
    for match in find_dates(text):
        day, note = conventions.resolve_date(match)
        days = tuple(map(str, match.readings.values()))
        typed.append(Candidate((phrase,), match.start, match.end, "date", str(day), days, note))
    dates = [date for date in typed if not date.text.isdecimal()]
    for number in find_numbers(text):
        if not any(date.start <= number.start < date.end for date in dates):
            value, note = conventions.resolve_number(number)
            values = tuple(number.readings.values())
            typed.append(Candidate((phrase,), *number[:2], "number", value, values, note))
    yield from typed

    delimiters = list(_DELIMITER.finditer(text))
    starts = [0, *(delimiter.end() for delimiter in delimiters)]
    ends = [*(delimiter.start() for delimiter in delimiters), len(text)]
    spans = {(0, len(text)), *(m.span() for pattern in _TOKENS for m in pattern.finditer(text))}
    for index, start in enumerate(starts):
        spans |= {(start, end) for end in (*ends[index : index + _MAX_SEGMENTS], len(text))}
    if not any(":" in delimiter[0] for delimiter in delimiters):
        spans |= {(m.end(), len(text)) for label in _BARE_LABELS if (m := label.match(text))}
    if name := _BEFORE_CODE.match(text):
        spans.add(name.span())
    spans = {(start, start + len(text[start:end].rstrip())) for start, end in spans}
    for start, end in sorted(spans - {(candidate.start, candidate.end) for candidate in typed}):
        if start < end:
            yield Candidate((phrase,), start, end)

    if any(character.isalpha() for character in text):
        label_ends = [delimiter.end() for delimiter in delimiters if ":" in delimiter[0]]
        for block in _list_blocks(phrase):
            for start in (0, *label_ends[:1]):
                if start < len(text):
                    yield Candidate(block, start, len(block[-1].text))


def _list_blocks(phrase: Phrase) -> Iterator[tuple[Phrase, ...]]:
    """Yield the runs of two or more closely stacked phrases that start at `phrase`."""
    block = [phrase]
    while len(block) < _MAX_LINES and (below := block[-1].below):
        if below.measure_gap(block[-1]) > _MAX_LINE_GAP:
            return
        block.append(below)
        yield tuple(block)
