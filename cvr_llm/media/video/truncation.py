"""Detection of truncated video files from the byte lengths that their containers declare.

FFmpeg reports no error for a truncated file, and durations in headers are too often wrong to use.
"""

import io
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

_MIN_SIZE_FRACTION = 0.99  # Some muxers declare a few bytes too many.
_MP4_FIRST_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide")
_MP4_MEDIA_BOX_TYPES = (b"mdat", b"moov", b"moof")
_FLV_FILESIZE_FIELD = re.compile(rb"\x08filesize\0(.{8})", re.DOTALL)
_MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
_ASF_SIGNATURE = b"\x30\x26\xb2\x75"
_AVI_LIVE_HEADER = b"RIFF\xff\xff\xff\xff"  # a chunk of unknown length


def is_truncated(file: BinaryIO) -> bool:
    """Return whether `file` is shorter than it declares. A live stream declares no length."""
    file_size = file.seek(0, io.SEEK_END)
    return file_size < _MIN_SIZE_FRACTION * _read_declared_size(file, file_size)


def _read_declared_size(file: BinaryIO, file_size: int) -> float:
    header = _read_at(file, 0, 8)
    if header[4:] in _MP4_FIRST_BOX_TYPES:
        # Other box types are ignored, because phones append vendor data that is not a box.
        boxes = iter_mp4_boxes(file)
        ends = (start + length for kind, start, length in boxes if kind in _MP4_MEDIA_BOX_TYPES)
        return max(ends, default=0)
    if header.startswith(b"RIFF"):
        return _find_avi_end(file)
    if header.startswith(_MATROSKA_SIGNATURE):
        segment_offset = _find_matroska_element_end(file, 0)
        return _find_matroska_element_end(file, segment_offset)
    if header.startswith(_ASF_SIGNATURE):
        header_end = int.from_bytes(_read_at(file, 16, 8), "little")
        data_length = int.from_bytes(_read_at(file, min(header_end, file_size) + 16, 8), "little")
        return header_end + data_length
    if header.startswith(b"FLV") and (match := _FLV_FILESIZE_FIELD.search(_read_at(file, 0, 4096))):
        return float(struct.unpack(">d", match[1])[0])
    return 0


def iter_mp4_boxes(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, start offset and declared length of each top-level box of an MP4 or MOV."""
    offset, file_size = 0, file.seek(0, io.SEEK_END)
    while offset < file_size:
        header = _read_at(file, offset, 16)
        has_64_bit_length = header[:4] == b"\0\0\0\1"
        length = int.from_bytes(header[8:] if has_64_bit_length else header[:4])
        if length < 8:
            return
        yield header[4:8], offset, length
        offset += length


def _find_avi_end(file: BinaryIO) -> int:
    end = 0
    while (header := _read_at(file, end, 8)).startswith(b"RIFF") and header != _AVI_LIVE_HEADER:
        end += 8 + int.from_bytes(header[4:], "little")
    return end


def _find_matroska_element_end(file: BinaryIO, offset: int) -> int:
    """Return the end offset of the EBML element at `offset`, or 0 if its length is unknown.

    A 4-byte ID precedes a variable-length integer, whose leading zeros count its extra bytes.
    """
    length_field = _read_at(file, offset + 4, 8)
    field_size = 9 - int.from_bytes(length_field[:1]).bit_length()
    value_mask = (1 << 7 * field_size) - 1
    length = int.from_bytes(length_field[:field_size]) & value_mask
    is_unknown = length == value_mask or field_size > 8
    return 0 if is_unknown else offset + 4 + field_size + length


def _read_at(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)
