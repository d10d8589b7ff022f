"""Match a query against file names, by the same rules as `web/report/search.js`."""

import re
from unicodedata import normalize

_TOKEN = re.compile(r"\d+|[^\s\d_.,/-]+")
_DIACRITICS = re.compile("[\u0300-\u036f]")


def normalize_text(text: str) -> str:
    """Fold letter case, diacritics and Unicode normalization forms."""
    return normalize("NFC", _DIACRITICS.sub("", normalize("NFKD", text))).casefold()


def compile_query(query: str) -> re.Pattern[str]:
    """Return a pattern that matches a normalized name that has every token of `query`.

    A token in Latin letters must start a word, so that "cat" does not match "vacation".
    """
    tokens = _TOKEN.findall(normalize_text(query)) or [query]
    lookaheads = (
        f"(?=.*{'(?<![a-z])' if 'a' <= token[0] <= 'z' else ''}{re.escape(token)})"
        for token in tokens
    )
    return re.compile("".join(lookaheads), re.DOTALL)
