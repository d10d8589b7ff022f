"""Numbers and dates: Babel formats a value in a locale, and the parsers must recover it."""

from datetime import date

import pytest
from babel.dates import format_date
from babel.numbers import format_currency, format_decimal
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.documents.fields.conventions import Conventions
from cvr_llm.documents.fields.dates import find_dates
from cvr_llm.documents.fields.numbers import find_numbers

LOCALES = ["en_US", "en_GB", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "pt_BR", "pl_PL", "sv_SE"]
DATES = st.dates(date(1970, 1, 1), date(2060, 12, 31))
GERMAN = "Vielen Dank für Ihren Auftrag. Bitte überweisen Sie den Betrag auf unser Konto."
ENGLISH = "Thank you for your order. Please transfer the amount to our account."


def parse_longest_number(text, context=""):
    match = max(find_numbers(text), key=lambda match: match.end - match.start)
    return Conventions(f"{text}\n{context}").resolve_number(match)


def parse_date(text, context=""):
    (match,) = find_dates(text)
    return Conventions(f"{text}\n{context}").resolve_date(match)


@given(st.integers(-(10**11), 10**11), st.sampled_from(LOCALES))
def test_amount_round_trip(cents, locale):
    text = format_decimal(cents / 100, "#,##0.00", locale)
    assert parse_longest_number(f"Total: {text}") == (cents / 100, None)


@given(st.integers(0, 10**9), st.sampled_from(LOCALES), st.sampled_from(["EUR", "USD", "CHF"]))
def test_currency_round_trip(cents, locale, currency):
    text = format_currency(cents / 100, currency, locale=locale)
    assert parse_longest_number(text) == (cents / 100, None)


@given(st.integers(0, 10**9), st.sampled_from(LOCALES))
def test_integer_follows_other_numbers(number, locale):
    text, context = format_decimal(number, locale=locale), format_decimal(2.5, locale=locale)
    assert parse_longest_number(text, context) == (number, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("(12.50)", -12.5), ("12.50-", -12.5), ("-$4.00", -4), ("73. 30", 73.3), (".50", 0.5)],
)
def test_number_notations(text, expected):
    assert parse_longest_number(text) == (expected, None)


@pytest.mark.parametrize("text", ["12:30", "03-5523", "1/2", "1.2.3", "9" * 400])
def test_identifier_is_no_number(text):
    assert not list(find_numbers(text))


def test_decimal_separator_from_language():
    assert parse_longest_number("1.234", GERMAN) == (1234, None)


def test_decimal_separator_conflict_has_note():
    assert "ambiguous" in parse_longest_number("1.234", "2.50 and 3,75")[1]


@given(DATES, st.sampled_from([*LOCALES, "it_IT", "nl_NL", "cs_CZ", "hu_HU", "ja_JP", "tr_TR"]))
def test_long_date_round_trip(day, locale):
    assert parse_date(format_date(day, "long", locale)) == (day, None)


@given(DATES, st.sampled_from(["dd/MM/yyyy", "M/d/yy", "dd-MM-yy", "d.M.yyyy", "yyyy-MM-dd"]))
def test_numeric_date_follows_other_dates(day, pattern):
    text, other = (format_date(value, pattern, "en") for value in (day, date(2019, 3, 28)))
    assert parse_date(text, f"{other} {ENGLISH}") == (day, None)


@pytest.mark.parametrize(
    ("text", "context", "expected"),
    [
        ("24-01-18", ENGLISH, "2018-01-24"),
        ("03/04/2024", GERMAN, "2024-04-03"),
        ("03/04/2024", f"{ENGLISH} £5.00", "2024-04-03"),
        ("24/01/18", "ご購入ありがとうございます。お支払いをお願いいたします。", "2024-01-18"),
        ("14/05/201812:14:08", ENGLISH, "2018-05-14"),
    ],
)
def test_date_order_from_language(text, context, expected):
    assert parse_date(text, context) == (date.fromisoformat(expected), None)


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        (ENGLISH, "2024-04-03"),
        (f"{ENGLISH} $5.00", "2024-03-04"),
        (f"{GERMAN} 13/01/2024 01/13/2024", "2024-04-03"),
    ],
)
def test_undecided_date_order_has_note(context, expected):
    value, note = parse_date("03/04/2024", context)
    assert str(value) == expected
    assert "day and month" in note


@given(st.text("0123456789.,/-: '()$Mayé٣²", max_size=30))
def test_matches_lie_within_arbitrary_text(text):
    for match in [*find_numbers(text), *find_dates(text)]:
        assert 0 <= match.start < match.end <= len(text)
        assert match.readings
