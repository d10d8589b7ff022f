"""Finds and parses dates. Month names come from the Unicode CLDR, through Babel."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cache
from typing import Literal, NamedTuple

from babel.dates import get_month_names

type DateOrder = Literal["DMY", "MDY", "YMD"]

# Where two languages share the name of different months, the earlier language has priority.
_LANGUAGES = (
    "en de fr es it pt nl pl sv da nb fi cs sk hu ro tr id ms vi ca ru uk el bg sl hr et lv lt"
)
_CENTURY_PIVOT = 69  # POSIX: two-digit years from 69 are in the 1900s.
_YEAR_RANGE = range(1800, 2200)

_END = r"(?:(?![\d/:]|[.,-]\d)|(?=\d\d:\d\d|: |:$))"  # OCR may join a time to the year.
_YEAR, _MONTH_NAME = rf"(?P<year>\d{{4}}|'?\d\d){_END}", r"(?P<month>[^\W\d_]{3,})"
_DAY, _GAP = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|[º°])?", r"[ .,/-]{0,3}(?:(?:de|del|of) )?"
_NUMERIC = re.compile(
    rf"(?<!\d)(?<!\d[./])(\d{{4}}|\d\d?) ?([./-]) ?(\d\d?) ?\2 ?(\d{{4}}|\d\d?){_END}"
)
_YEAR_FIRST = [
    re.compile(r"(?<!\d)(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]"),
    re.compile(r"(?<!\w)((?:19|20)\d\d)(\d\d)(\d\d)(?!\w)"),
    re.compile(r"(?<!\d)(\d{4})-(\d\d)-(\d\d)(?=T\d)"),
]
_NAMED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?<!\d){_DAY}{_GAP}{_MONTH_NAME}{_GAP}{_YEAR}",
        rf"{_MONTH_NAME}{_GAP}{_DAY}[ ,/-]{{1,2}}{_YEAR}",
        rf"(?<!\d)(?P<year>\d{{4}}){_GAP}{_MONTH_NAME}{_GAP}{_DAY}(?!\d)",
    )
]


class DateMatch(NamedTuple):
    """A date at `text[start:end]`, with its value for each order that gives a valid date."""

    start: int
    end: int
    readings: dict[DateOrder, date]
    separator: str = ""  # empty unless the date has only digits, in an order that may vary


def find_dates(text: str) -> Iterator[DateMatch]:
    """Yield the dates in `text` that have a day, a month and a year."""
    for match in _NUMERIC.finditer(text):
        first, separator, second, third = match.groups()
        orders: dict[DateOrder, date | None] = {
            "DMY": _build_date(third, second, first),
            "MDY": _build_date(third, first, second),
            "YMD": _build_date(first, second, third),
        }
        if readings := {order: value for order, value in orders.items() if value}:
            yield DateMatch(*match.span(), readings, separator)
    for pattern in _YEAR_FIRST:
        for match in pattern.finditer(text):
            if value := _build_date(*match.groups()):
                yield DateMatch(*match.span(), {"YMD": value})
    previous_end = 0
    for pattern in _NAMED:
        for match in pattern.finditer(text):
            month = _load_month_names().get(_fold_name(match["month"]))
            value = _build_date(match["year"].lstrip("'"), str(month or 0), match["day"])
            if value and not match.start() < previous_end <= match.end():  # "5 May 18 10" is one.
                previous_end = match.end()
                yield DateMatch(*match.span(), {"DMY": value})


def _build_date(year: str, month: str, day: str) -> date | None:
    full_year = int(year)
    if len(year) == 2:
        full_year += 1900 if full_year >= _CENTURY_PIVOT else 2000
    if full_year in _YEAR_RANGE and len(month) <= 2 and len(day) <= 2:
        with suppress(ValueError):
            return date(full_year, int(month), int(day))
    return None


@cache
def _load_month_names() -> dict[str, int]:
    names = {"sept": 9}
    for language in _LANGUAGES.split():
        for width in ("wide", "abbreviated"):
            for context in ("format", "stand-alone"):
                for month, name in get_month_names(width, context, language).items():
                    names.setdefault(_fold_name(name.split()[-1]), month)
    return names


def _fold_name(name: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", name.upper().casefold())))
