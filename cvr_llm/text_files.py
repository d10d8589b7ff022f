"""Read a user's text file, detecting its encoding."""

import logging
import re
from pathlib import Path

from cvr_llm.errors import InputError

MAX_BYTES = 512 * 2**20

# Absent from Western European text, but typical of another script decoded as Windows-1252.
_NON_ASCII_RUN = re.compile(r"[^\x00-\x7f]{4}")
# Western and Central European, Turkish and Baltic: the same bytes are letters in all of them.
_LATIN_CODE_PAGES = ("cp1252", "cp1250", "cp1254", "cp1257")
_CONTROL_BYTE = re.compile(rb"[\x01-\x08]")
_DOCUMENT_FORMATS = {
    b"PK\x03\x04": "a spreadsheet, a document or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file",
    b"PAR1\x15": "a Parquet table",
    b"%PDF-": "a PDF",
    b"{\\rtf": "an RTF document",
}


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Decode `path` as UTF-8, UTF-16 or Windows-1252, and normalize line endings to line feeds.

    Raises:
        InputError: The file is unreadable, larger than `max_bytes`, or in another format.
    """
    # Statistical detectors misread short files, even valid UTF-8, so chardet can only reject one.
    from ftfy import guess_bytes
    from ftfy.badness import is_bad

    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is over the limit of {max_bytes >> 20} MiB: split it.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    for signature, format_name in _DOCUMENT_FORMATS.items():
        if content.startswith(signature):
            raise InputError(f"{path} is {format_name}: export it as CSV or plain text.")
    try:
        text, encoding = guess_bytes(content)
    except UnicodeDecodeError as error:
        raise _make_decoding_error(path, content) from error
    is_single_byte = not encoding.startswith("utf")
    is_mojibake = is_single_byte and (is_bad(text) or _NON_ASCII_RUN.search(text))
    if is_mojibake or "\0" in text:
        raise _make_decoding_error(path, content)
    if is_single_byte:
        _check_windows_1252(path, content)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _check_windows_1252(path: Path, content: bytes) -> None:
    """Raise InputError if a similar code page gives a more probable decoding of `content`."""
    import chardet

    # ASCII lines are the same in each code page, and would only dilute the evidence.
    lines = [line for line in content.splitlines() if not line.isascii()]
    detection = chardet.detect(b"\n".join(lines), include_encodings=_LATIN_CODE_PAGES)
    encoding = detection["encoding"] or "cp1252"
    for line in lines:
        detected, western = line.decode(encoding, "replace"), line.decode("cp1252", "replace")
        if detected != western:
            raise InputError(
                f"{path} seems to be {encoding} ({detected!r:.200}), and not Windows-1252"
                f" ({western!r:.200}): save it as UTF-8."
            )
    message = "Read %s as Windows-1252 (%.200r). If the accents are wrong, save it as UTF-8."
    logging.getLogger(__name__).warning(message, path, lines[0].decode("cp1252", "replace"))


def _make_decoding_error(path: Path, content: bytes) -> InputError:
    if _CONTROL_BYTE.search(content):
        return InputError(f"{path} is a binary file: expected text, such as CSV or JSON.")
    return InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text: save it as UTF-8.")
