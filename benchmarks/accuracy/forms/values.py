"""Random values and labels in one locale, for the generated documents."""

import random
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from babel import dates, numbers
from faker import Faker

VOCABULARY = yaml.safe_load(Path(__file__).with_name("vocabulary.yaml").read_text("utf-8"))
_RARE_LABELS = yaml.safe_load(Path(__file__).with_name("rare_fields.yaml").read_text("utf-8"))
RARE_FIELDS = {
    name: {"value": kind, "labels": f"{name.capitalize()}|{labels}"}
    for kind, fields in _RARE_LABELS.items()
    for name, labels in fields.items()
}
FOLD_COUNT = 3  # Documents whose seeds differ modulo this share no rare field.
LANGUAGES = ["en", "de", "fr", "es", "it", "nl", "pl", "id", "pt", "sv", "cs"]
TUNING_LOCALES = [
    *("en_US", "en_US", "en_US", "en_GB", "en_GB", "en_AU", "en_CA", "en_IN"),
    *("de_DE", "de_DE", "de_CH", "fr_FR", "fr_FR", "es_ES", "es_MX", "it_IT", "nl_NL"),
    *("pl_PL", "id_ID"),
]
HELD_OUT_LOCALES = ["pt_PT", "pt_BR", "sv_SE", "cs_CZ"]
ENUMS = {
    "payment_method": ["cash", "card", "bank_transfer"],
    "marital_status": ["single", "married", "divorced"],
}
_POOL_SIZE = 40  # Faker's values repeat, so that fewer texts need an embedding.
_CODE_PATTERNS = "#####|######|INV-####|??-#####|20##-####|??########|###/20##|?-###-##|##########"
_UNITS = ["kg", "V", "amps", "litres", "mm", "m", "°C", "rpm", "kW", "bar", "hours", "km", "%"]


class Value(NamedTuple):
    """A printed value, and what extraction should return for a field of `type`."""

    text: str
    type: str = "string"
    parsed: Any = None
    options: tuple[str, ...] = ()
    suffix: str = ""  # printed after `text`, such as a currency


@cache
def _sample_pool(locale, provider):
    faker = Faker(locale)
    faker.seed_instance(0)
    return [getattr(faker, provider)() for _ in range(_POOL_SIZE)]


class ValueFactory:
    """Makes the values of one document, in one number format and one date format."""

    def __init__(self, generator: random.Random, locale: str):
        self.random, self.locale = generator, locale
        self.today = date(2016, 1, 1) + timedelta(generator.randrange(3650))
        self.currency = numbers.get_territory_currencies(locale[3:], date(2025, 1, 1))[0]
        self._date_format = generator.choice(["short", "short", "medium", "long", "yyyy-MM-dd"])
        self.currency_style = generator.choice(["", "", "symbol", "symbol", "code"])

    def choose(self, synonyms):
        return self.random.choice(synonyms.split("|"))

    def translate(self, translations):
        return self.choose(translations.split("; ")[LANGUAGES.index(self.locale[:2])])

    def get_word(self, key):
        return self.translate(VOCABULARY["words"][key])

    def format_money(self, amount, has_currency=True):
        amount = round(amount, 2)
        text = numbers.format_decimal(amount, "#,##0.00", self.locale)
        text = text.replace("\u202f", " ").replace("\u00a0", " ")
        if not (has_currency and self.currency_style):
            return Value(text, "number", amount)
        symbol = numbers.get_currency_symbol(self.currency, self.locale)
        symbol = self.currency if self.currency_style == "code" else symbol
        if self.locale[:2] in ("en", "nl", "id") or self.locale == "es_MX":
            return Value(f"{symbol}{' ' * (len(symbol) > 1)}{text}", "number", amount)
        return Value(text, "number", amount, suffix=f" {symbol}")

    def format_date(self, offset):
        day = self.today + timedelta(offset)
        is_old = offset < -3650 and self._date_format == "short"  # It needs its century.
        text = dates.format_date(day, "medium" if is_old else self._date_format, self.locale)
        return Value(text.replace("\u202f", " "), "date", day.isoformat())

    def fill_pattern(self, patterns):
        alphabets = {"#": "0123456789", "?": "ABCDEFGHKLMNPRSTVX"}
        return "".join(self.random.choice(alphabets.get(c, c)) for c in self.choose(patterns))

    def make_value(self, kind):
        """Return a random `Value`. An address has line breaks."""
        between = self.random.randint
        offsets = {
            "date": (0, 0),
            "later_date": (7, 60),
            "earlier_date": (-20, -1),
            "nearby_date": (-30, 30),
            "past_date": (-25000, -7000),
        }
        if kind in offsets:
            return self.format_date(between(*offsets[kind]))
        if kind in ENUMS:
            option = self.random.choice(ENUMS[kind])
            return Value(self.get_word(option), "enum", option, tuple(ENUMS[kind]))
        match kind:
            case "money":
                return self.format_money(10 ** self.random.uniform(1, 5))
            case "count":
                return Value(str(count := between(0, 12)), "integer", count)
            case "measure":
                amount = between(2, 900) / self.random.choice([1, 1, 10])
                text = numbers.format_decimal(amount, locale=self.locale)
                return Value(f"{text} {self.random.choice(_UNITS)}", "number", amount)
            case "boolean":
                is_true = self.random.random() < 0.5
                return Value(self.get_word(str(is_true).lower()), "boolean", is_true)
            case "currency":
                options = tuple(sorted({"EUR", "USD", "GBP", self.currency}))
                return Value(self.currency, "enum", self.currency, options)
        return Value(self._make_text(kind))

    def _make_text(self, kind):
        patterns = {
            "code": _CODE_PATTERNS,
            "tax_id": "??#########|##-#######|############|?? ### #### ##",
            "iban": "??## #### #### #### #### ##|??####################",
            "bic": "????????|????????XXX",
            "time": "1#:3#|0#:1#:4#|1#:2#:0#",
        }
        if kind in patterns:
            return self.fill_pattern(patterns[kind])
        match kind:
            case "days":
                return f"{self.choose('7|14|30|60')} {self.get_word('days')}"
            case "words":
                return " ".join(self._pick("word") for _ in range(2)).capitalize()
            case "website":
                return f"www.{self._pick('domain_name')}"
            case "address" if self.locale[:2] in ("en", "id") and self.random.random() < 0.25:
                prefix = self.fill_pattern("No. ##, |No: #, |Unit ?#, |Lot ###, |Level #, ")
                return prefix + self._pick("address").lstrip("0123456789/, \n")
            case "party":
                return self._pick(self.choose("name|company"))
            case "company" if self.random.random() < 0.3:
                return f"{self._pick('last_name')} {self.get_word('products').split()[0]}"
        providers = {"person": "name", "phone": "phone_number", "email": "company_email"}
        return self._pick(providers.get(kind, kind))

    def _pick(self, provider):
        return self.random.choice(_sample_pool(self.locale, provider))
