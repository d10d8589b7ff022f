"""Resolves ambiguous numbers and dates by the rest of the document, or else by its language."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from babel import Locale, localedata
from babel.core import get_global
from babel.numbers import get_currency_symbol, get_decimal_symbol, get_territory_currencies

from cvr_llm.documents.fields.dates import DateMatch, find_dates
from cvr_llm.documents.fields.numbers import NumberMatch, find_numbers

_MIN_MAJORITY = 0.7  # of the locales, for a language to decide
_MAX_LANGUAGE_CHARACTERS = 5000


@dataclass
class Conventions:
    """The number and date formats of the document whose text is `text`."""

    text: str

    def resolve_number(self, match: NumberMatch) -> tuple[float, str | None]:
        """Return the value of `match`, and a note if it remains ambiguous."""
        if not match.is_ambiguous:
            return next(iter(match.readings.values())), None
        separator, is_decided = self._decimal_separator
        value, other = match.readings[separator], match.readings[".,".replace(separator, "")]
        note = f"The decimal separator is ambiguous: the value may be {other:g}."
        return value, None if is_decided else note

    def resolve_date(self, match: DateMatch) -> tuple[date, str | None]:
        """Return the value of `match`, and a note if it remains ambiguous."""
        readings: dict[str, date] = dict(match.readings.items())
        if len(set(readings.values())) == 1:
            return next(iter(readings.values())), None
        if "YMD" in readings and not self._writes_year_first:
            del readings["YMD"]
        printed = {order for order in self._printed_orders(match.separator) if order in readings}
        if len(printed) == 1:
            return readings[printed.pop()], None
        if match.separator == "." and "DMY" in readings:
            readings.pop("MDY", None)  # No locale writes the month first with dots.
        order, is_decided = self._language_order
        value = readings.get(order) or next(iter(readings.values()))
        others = set(readings.values()) - {value}
        if not others or (is_decided and order in readings and not printed):
            return value, None
        return value, f"The order of day and month is ambiguous: the date may be {min(others)}."

    def _printed_orders(self, separator: str) -> Iterable[str]:
        return (order for other, order in self._unambiguous_orders if other == separator)

    @cached_property
    def _unambiguous_orders(self) -> set[tuple[str, str]]:
        """The separator and order of each numeric date that has only one reading."""
        orders = set()
        for match in find_dates(self.text):
            readings = set(match.readings)
            if len(readings) > 1 and "YMD" in readings and not self._writes_year_first:
                readings.remove("YMD")
            if len(readings) == 1:
                orders.add((match.separator, str(readings.pop())))
        return orders

    @property
    def _writes_year_first(self) -> bool:
        return self._language_order[0] == "YMD"

    @cached_property
    def _language_order(self) -> tuple[str, bool]:
        return self._find_usual_format(_get_date_order, default="DMY")

    @cached_property
    def _decimal_separator(self) -> tuple[str, bool]:
        matches = (match for match in find_numbers(self.text) if len(match.readings) == 1)
        if votes := Counter(separator for match in matches for separator in match.readings):
            separator, count = votes.most_common(1)[0]
            return separator, count > votes.total() / 2
        separator, is_decided = self._find_usual_format(get_decimal_symbol, default=".")
        return (separator, is_decided) if separator in ".," else (".", False)

    def _find_usual_format(
        self, get_format: Callable[[Locale], str], default: str
    ) -> tuple[str, bool]:
        """Return the format of most locales of the language, and whether that decides.

        It does not if the language's main locale differs, as en_US does. A printed currency
        narrows the locales to those that use it, and then the main one among them prevails.
        """
        locales, main_territory = self._language_locales
        currency_locales = list(filter(self._has_currency, locales))
        formats = {locale.territory: get_format(locale) for locale in currency_locales or locales}
        if not formats:
            return default, False
        usual, count = Counter(formats.values()).most_common(1)[0]
        main = formats.get(main_territory, usual)
        is_decided = main == usual and count >= _MIN_MAJORITY * len(formats)
        return main if currency_locales else usual, is_decided

    @cached_property
    def _language_locales(self) -> tuple[list[Locale], str]:
        """The locales of the document's language, and the territory of its main one."""
        import py3langid

        language, _ = py3langid.classify(self.text[:_MAX_LANGUAGE_CHARACTERS].lower())
        names = [
            f"{language}_{territory}"
            for territory, languages in get_global("territory_languages").items()
            if language in languages
        ]
        known = list(filter(localedata.exists, names)) or filter(localedata.exists, [language])
        main_territory = get_global("likely_subtags").get(language, "").rpartition("_")[2]
        return list(map(Locale.parse, known)), main_territory

    def _has_currency(self, locale: Locale) -> bool:
        codes = get_territory_currencies(locale.territory or "")
        symbols = [*codes, *(get_currency_symbol(code, locale) for code in codes)]
        symbols = [re.escape(s) for s in symbols if len(s) > 1 or not s.isalpha()]
        pattern = rf"(?<![^\W\d])(?:{'|'.join(symbols)})(?![^\W\d])"
        return bool(symbols and re.search(pattern, self.text))


def _get_date_order(locale: Locale) -> str:
    pattern = locale.date_formats["short"].pattern.upper()
    return "".join(sorted("DMY", key=pattern.find))
