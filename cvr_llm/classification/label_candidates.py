"""Extract candidate labels from a caption, by splitting it at stop words as RAKE does."""

import re
from itertools import filterfalse, groupby
from unicodedata import normalize

_MAX_WORDS = 7
_STOP_WORDS = frozenset(
    """
    a an the this that these those it its their his her there is are was has have be or but
    of in on at to by with without for from into onto over under near next above below behind
    against around among between through up down as which who while not very some several many
    two three four pair bunch group photo photograph picture image close-up close main subject
    shows featuring background foreground sits sitting stands standing lying laying hanging resting
    holding wearing looking walking running flying swimming floating sailing growing parked
    """.split()  # noqa: SIM905
)
# They join a subject to its description, as in "flower with orange petals".
_CONNECTIVES = frozenset({"a", "an", "of", "with"})
# A labels file would read these as its header.
_HEADER_NAME = re.compile(r"((class(es)?|labels?|categor(y|ies)|names?)[ -]?)+")


def extract_candidates(caption: str) -> list[str]:
    """Return the phrases that may name the subject of `caption`, which is its first noun phrase.

    For "A photo of a red car with a roof rack on a road" they are "red car", "car" and "red car
    with a roof rack".
    """
    sentence = re.split(r"[.;!?](?:\s|$)|\n", normalize("NFC", caption.strip().lower()))[0]
    # A comma ends the phrase in "a kiwi, native to", but not in "a large, white bird".
    names = [*_list_phrases(sentence.partition(",")[0]), *_list_phrases(sentence)]
    names = [name.split(" and ")[0] if len(name.split()) > _MAX_WORDS else name for name in names]
    names = [name for name in names if len(name.split()) <= _MAX_WORDS]
    return list(dict.fromkeys(filterfalse(_HEADER_NAME.fullmatch, names)))


def _list_phrases(sentence: str) -> list[str]:
    words = re.findall(r"[^\W_]+(?:['-][^\W_]+)*", sentence)
    candidates: list[list[str]] = []
    phrase: list[str] = []
    for is_stop_word, group in groupby(words, _STOP_WORDS.__contains__):
        chunk = list(group)
        if not is_stop_word:
            if not phrase or "of" in phrase[-2:]:  # A suffix keeps the head noun.
                candidates += (chunk[start:] for start in range(len(chunk)))
            phrase = phrase + chunk
            candidates.append(phrase)
        elif phrase and _CONNECTIVES.issuperset(chunk):
            phrase = phrase + chunk
        elif phrase:
            break
    return [" ".join(words).removesuffix(" and") for words in candidates if words[0] != "and"]
