"""Finds and parses numbers in any convention: 1,234.50, 1.234,50, 1 234,50 or 1'234.50."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_MAX_LENGTH = 24  # characters; a longer run of digits is an identifier
_GROUP_MARKS = " \u00a0\u202f'\u2019"
# Digits that "/", ":" or "-" joins to others belong to a date, a time or an identifier.
_START, _END = r"(?<!\d)(?<!\d[.,/:'\u2019-])", r"(?![.,/:'\u2019-]?\d)"
_PATTERNS = [
    re.compile(rf"{_START}(?:(?<![\w.])\.)?\d+(?:[.,'\u2019]\d+)*{_END}"),
    # These overlap the first: "2 150.00" is one number or two. OCR adds spaces, as in "73. 30".
    re.compile(rf"{_START}(?=(\d{{1,3}}(?:[ \u00a0\u202f]\d{{3}})+(?:[.,]\d+)?){_END})"),
    re.compile(rf"{_START}\d+(?:[.,] | [.,])\d\d{_END}"),
]
_GROUPED_INTEGER = re.compile(r"\d*|[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}")
_LEADING_MINUS = re.compile(r"(?<![\w-])[-\u2212\u2013](?:(?:[^\w\s-]|[A-Z]{2,3}) ?)?$")
_TRAILING_MINUS = re.compile(r"-(?![\w-])")


class NumberMatch(NamedTuple):
    """A number at `text[start:end]`, with its value for each decimal separator that fits."""

    start: int
    end: int
    readings: dict[str, float]

    @property
    def is_ambiguous(self) -> bool:
        """Whether the value depends on the decimal separator, as that of "1.234" does."""
        return len(set(self.readings.values())) > 1


def find_numbers(text: str) -> Iterator[NumberMatch]:
    """Yield the numbers in `text`. Matches may overlap."""
    for pattern in _PATTERNS:
        for match in pattern.finditer(text):
            start, end = match.span(pattern.groups)
            if end - start > _MAX_LENGTH or not (readings := _parse_digits(text[start:end])):
                continue
            has_cents = end - start > 3 and text[end - 3] in ".,"
            is_parenthesized = text[start - 1 : start] + text[end : end + 1] == "()"
            if minus := _LEADING_MINUS.search(text, max(0, start - 5), start):
                start = minus.start()
            elif has_cents and _TRAILING_MINUS.match(text, end):
                end += 1
            elif has_cents and is_parenthesized:  # Accountants' notation.
                start, end = start - 1, end + 1
            if (start, end) != match.span(pattern.groups):
                readings = {separator: 0 - value for separator, value in readings.items()}
            yield NumberMatch(start, end, readings)


def _parse_digits(text: str) -> dict[str, float]:
    digits = "".join(character for character in text if character not in _GROUP_MARKS)
    readings = {}
    for separator in ".,":
        whole, _, fraction = digits.partition(separator)
        if _GROUPED_INTEGER.fullmatch(whole) and (fraction.isdecimal() or not fraction):
            readings[separator] = float(f"{re.sub('[.,]', '', whole)}.{fraction}")
    return readings
