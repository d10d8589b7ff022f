"""Read the keywords and caption inside a media file, which a sidecar overrides."""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image, IptcImagePlugin

from cvr_llm.errors import InputError
from cvr_llm.storage.xmp.fields import DESCRIPTION, SUBJECT, read_user_values
from cvr_llm.storage.xmp.packet import Property, XmpPacket

_PACKET_START, _PACKET_END = b"<x:xmpmeta", b"</x:xmpmeta>"
_IPTC_DATASETS = {SUBJECT: (2, 25), DESCRIPTION: (2, 120)}


def read_embedded_values(path: Path) -> dict[Property, Sequence[str]]:
    """Return the fields in the file's XMP, or else in its IPTC or EXIF.

    Raises:
        InputError: The file's XMP is invalid.
    """
    try:
        xmp_values = read_user_values(_scan_for_packet(path))
    except InputError as error:
        raise InputError(f"Cannot read the keywords inside {path.name}. {error}") from error
    return _read_legacy_values(path) | xmp_values


def _scan_for_packet(path: Path) -> XmpPacket:
    """Find the first packet by packet scanning (XMP part 3), which works for any file format."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(_PACKET_START)
        end = content.find(_PACKET_END, start) if start >= 0 else -1
        return XmpPacket(content[start:end] + _PACKET_END) if end >= 0 else XmpPacket()


def _read_legacy_values(path: Path) -> dict[Property, Sequence[str]]:
    values: dict[Property, Sequence[str]] = {}
    # Pillow raises many types of exception for formats and metadata that it cannot read.
    with suppress(Exception), Image.open(path, formats=["JPEG", "TIFF"]) as image:
        caption = image.getexif().get(ExifTags.Base.ImageDescription, "").strip("\0 ")
        if caption and not caption.isupper():  # not a placeholder, such as "SONY DSC"
            values[DESCRIPTION] = [_decode_text(caption.encode("latin-1"))]
        datasets = IptcImagePlugin.getiptcinfo(image) or {}
        for field, key in _IPTC_DATASETS.items():
            if items := datasets.get(key):
                values[field] = [*map(_decode_text, items if isinstance(items, list) else [items])]
    return values


def _decode_text(content: bytes) -> str:
    """Decode as the Metadata Working Group specifies for IPTC and EXIF: UTF-8 if it is valid."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")
