"""Merge generated keywords and captions into an XMP packet, without changing the user's.

The packet itself records what was generated, so the record moves and is backed up with it.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Literal
from unicodedata import normalize

from pydantic import BaseModel, ValidationError

from cvr_llm.errors import InputError
from cvr_llm.storage.xmp.packet import Property, XmpPacket

_DUBLIN_CORE = "http://purl.org/dc/elements/1.1/"
SUBJECT = Property(_DUBLIN_CORE, "dc:subject", "Bag")
DESCRIPTION = Property(_DUBLIN_CORE, "dc:description", "Alt")
_TIFF_DESCRIPTION = Property("http://ns.adobe.com/tiff/1.0/", "tiff:ImageDescription", "Alt")
_RATING = Property("http://ns.adobe.com/xap/1.0/", "xmp:Rating")
_RECORD = Property("urn:cvr-llm:xmp/", "cvr:Generated")

# Each keyword field, with its hierarchy separator. Every library prefers a different field.
_SEPARATORS = {
    Property("http://www.digikam.org/ns/1.0/", "digiKam:TagsList", "Seq"): "/",
    Property("http://ns.adobe.com/lightroom/1.0/", "lr:hierarchicalSubject", "Bag"): "|",
    SUBJECT: None,
}
# XMP cannot escape a separator, so "AC/DC" gets a similar character in a field that splits at "/".
_SUBSTITUTES = {"/": "\N{DIVISION SLASH}", "|": "\N{DIVIDES}"}
_RESTORE_SEPARATORS = str.maketrans({new: old for old, new in _SUBSTITUTES.items()})
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

type _KeywordPath = list[str]  # from the root of a hierarchy, such as ["Places", "Paris"]
type FieldValues = Mapping[Property, Sequence[str]]


class _Record(BaseModel, extra="forbid"):
    """The stored format of cvr:Generated, as JSON. A change needs a new `version`."""

    version: Literal[1] = 1
    keywords: dict[str, list[str]] = {}  # by field, the items that the user did not have there
    caption: str | None = None


def read_user_values(packet: XmpPacket) -> dict[Property, Sequence[str]]:
    """Return the keywords, caption and rating in `packet`, other than the generated ones.

    A field is omitted if it is absent, or holds only generated values.
    """
    record = _read_record(packet)
    user_values: dict[Property, Sequence[str]] = {}
    for field in [*_SEPARATORS, DESCRIPTION, _TIFF_DESCRIPTION, _RATING]:
        if (values := packet.get_values(field)) is None:
            continue
        remaining = [value for value in values if field != DESCRIPTION or value != record.caption]
        for keyword in record.keywords.get(field.qualified_name, []):
            if keyword in remaining:  # If it occurs twice, the user has added it too.
                remaining.remove(keyword)
        if remaining or not values:
            user_values[field] = remaining
    # Libraries copy a caption to this field, where it stays after the caption is regenerated.
    if record.caption:
        user_values.pop(_TIFF_DESCRIPTION, None)
    return user_values


def set_keywords(packet: XmpPacket, keywords: Sequence[str], inherited: FieldValues) -> None:
    """Replace the generated keywords of `packet` with `keywords`.

    Args:
        packet: The sidecar.
        keywords: Flat keywords. Those that the user already has stay the user's.
        inherited: The user's values from sources that `packet` overrides, such as the image.
    """
    record, user_values = _read_record(packet), read_user_values(packet)
    visible_values = {**inherited, **user_values}
    user_paths = [
        _parse_keyword(item, separator)
        for field, separator in _SEPARATORS.items()
        for item in visible_values.get(field, [])
    ]
    new_paths = [[keyword] for keyword in keywords]
    # A library lists each level of "cat|Tom" in dc:subject, so a generated "cat" became the user's.
    user_names = {name for path in user_paths if len(path) > 1 for name in path}
    previous_subjects = record.keywords.get(SUBJECT.qualified_name, [])
    record.keywords = {}
    for field, separator in _SEPARATORS.items():
        items = list(user_values.get(field, []))
        if field not in user_values and keywords:  # A new field would hide all other keywords.
            items += map(_sanitize_text, inherited.get(field, []))
            items += _format_missing(user_paths, items, separator)
        elif field == SUBJECT:
            items += (name for name in previous_subjects if name in user_names)
        if generated := _format_missing(new_paths, items, separator):
            record.keywords[field.qualified_name] = generated
        packet.set_values(field, items + generated)
    _write_record(packet, record)


def set_caption(packet: XmpPacket, caption: str, inherited: FieldValues) -> bool:
    """Replace the generated caption, unless the user has written, edited or translated one.

    Returns:
        Whether `caption` was set. See `set_keywords` for the arguments.
    """
    visible_values = {**inherited, **read_user_values(packet)}
    user_captions = *visible_values.get(DESCRIPTION, []), *visible_values.get(_TIFF_DESCRIPTION, [])
    if any(map(str.strip, user_captions)):
        return False
    record = _read_record(packet)
    record.caption = _sanitize_text(" ".join(caption.split())) or None
    packet.set_values(DESCRIPTION, [record.caption] if record.caption else [])
    _write_record(packet, record)
    return True


def create_packet(inherited: FieldValues) -> XmpPacket:
    """Return a new sidecar with the `inherited` caption and rating, which it could hide."""
    packet = XmpPacket()
    for field in (DESCRIPTION, _RATING):
        packet.set_values(field, list(map(_sanitize_text, inherited.get(field, [])[:1])))
    return packet


def _read_record(packet: XmpPacket) -> _Record:
    (text, *_) = packet.get_values(_RECORD) or ["{}"]
    try:
        return _Record.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"Unsupported cvr:Generated {text[:40]!r}: expected version 1.") from error


def _write_record(packet: XmpPacket, record: _Record) -> None:
    packet.set_values(_RECORD, [] if record == _Record() else [record.model_dump_json()])


def _sanitize_text(text: str) -> str:
    return _INVALID_XML_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)


def _parse_keyword(item: str, separator: str | None) -> _KeywordPath:
    names = item.split(separator) if separator else [item]
    return [name.translate(_RESTORE_SEPARATORS) for name in names]


def _format_missing(
    paths: Sequence[_KeywordPath], items: Sequence[str], separator: str | None
) -> list[str]:
    """Format those `paths` that are not among a field's `items`, ignoring letter case.

    A flat keyword is also present if it is a level of a hierarchy.
    """

    def get_keys(item: str) -> list[str]:
        names = [item, *_parse_keyword(item, separator)]
        return [normalize("NFC", name).casefold() for name in names]

    present_keys = {key for item in items for key in get_keys(item)}
    missing = []
    for path in paths:
        item = path[-1]
        if separator:
            item = separator.join(name.replace(separator, _SUBSTITUTES[separator]) for name in path)
        keys = get_keys(item := _sanitize_text(item))
        if item and keys[0] not in present_keys:
            missing.append(item)
            present_keys.update(keys)
    return missing
