"""Serializable references to images, which a graph's state holds instead of pixels."""

import base64
import hashlib
import io
import os
import re
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypedDict

from PIL import Image

from cvr_llm import config
from cvr_llm.errors import InputError, MediaError
from cvr_llm.media import VERSION
from cvr_llm.media.files import get_media_type
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.media.image.formats import pdf, tiff
from cvr_llm.media.image.reader import STILL_SUFFIXES, read_image, to_rgb
from cvr_llm.media.image.revisions import get_decoder_revision
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.media.validation import require_regular_file
from cvr_llm.paths import expand_user
from cvr_llm.storage import cache, file_hashes
from cvr_llm.storage.atomic import write_atomically

_STORED_SOURCE = re.compile(r"sha256:([0-9a-f]{64})")
_CHANGED_MESSAGE = "A picture changed while it was in use: ask again."  # model input
_PAGE_MIN_SIDE = 1400  # pixels, at which text is legible
_MAX_STORED_BYTES = 32_000_000  # Stored images are never evicted.


class ImageReference(TypedDict):
    """Identifies an image, document or video by its content."""

    hash: str  # SHA-256
    source: str  # a path, or "sha256:<hash>" for an image that was passed in memory and stored


def get_lazy_image(reference: ImageReference) -> LazyImage:
    """Return the referenced image, or its first frame, to be decoded on demand."""
    key = f"{reference['hash']} v{VERSION}{_get_key_suffix(reference)}"
    return LazyImage(key, lambda min_side: [_load_image(reference, min_side)], allow_tiling=False)


def get_lazy_frames(reference: ImageReference, max_frames: int, max_pages: int) -> list[LazyImage]:
    """Return a still image, or evenly spaced frames or pages, without their pixels.

    Args:
        reference: The file.
        max_frames: The limit for a video or an animation.
        max_pages: The limit for a PDF or TIFF.
    """
    path = get_source_path(reference["source"])
    if path.suffix.lower() in STILL_SUFFIXES:
        return [get_lazy_image(reference)]
    max_count = max_pages if _has_pages(path) else max_frames
    key = reference["hash"] + FrameSampler(max_count).get_cache_key(path)
    key += _get_key_suffix(reference)
    load_frames = partial(_load_frames, path, reference["hash"], max_count)
    frame_count = cache.get_or_compute(f"parts {key}", lambda: len(load_frames()))
    if frame_count == 1 and get_media_type(path) == "image":
        return [get_lazy_image(reference)]
    load_frames_once = lru_cache(load_frames)

    def get_lazy_frame(index: int) -> LazyImage:
        return LazyImage(
            f"{key} {index}", lambda _: [load_frames_once()[index]], allow_tiling=False
        )

    return [get_lazy_frame(index) for index in range(frame_count)]


def create_reference(image: Any) -> ImageReference:
    """Validate and hash `image`, which is a path, bytes, a data URL or a PIL image.

    Raises:
        InputError: `image` has another type, is a URL, or is too large.
        MediaError: The content cannot be read or decoded.
    """
    source = to_source_string(image)
    path = get_source_path(source)
    try:
        if path.is_dir():
            raise MediaError("This is a directory: name the files in it, or ask with --each.")
        digest = file_hashes.hash_file(path)
        FrameSampler(1).load_frames(path, min_side=1)
    except MediaError as error:
        raise MediaError(f"{source}: {error}") from error
    return ImageReference(hash=digest, source=source)


def to_source_string(image: Any) -> str:
    """Return the path `image`, or store an in-memory `image` and return "sha256:<hash>"."""
    match image:
        case Image.Image():
            encoded = io.BytesIO()
            to_rgb(image).save(encoded, "PNG", compress_level=1)
            return _store_image(encoded.getvalue())
        case bytes() | bytearray():
            _check_byte_count(len(image))
            return _store_image(bytes(image))
        case str() if image.startswith("data:"):
            _check_byte_count((len(image) - image.find(",")) * 3 // 4 - 2)  # without decoding it
            try:
                content = base64.b64decode(image.partition(",")[2])
            except ValueError as error:
                raise InputError("The data URL is not valid base64: encode it again.") from error
            return _store_image(content)
        case str() if re.match(r"\w{2,}://", image):
            raise InputError("URLs are never fetched: download the image and give its path.")
        case str() | os.PathLike():
            return str(os.fspath(image))
    raise InputError(
        f"An image is a path, bytes, a data URL or a PIL image, not {type(image).__name__}."
    )


def _check_byte_count(byte_count: int) -> None:
    if byte_count > _MAX_STORED_BYTES:
        raise InputError(
            f"An image given as bytes or a data URL is at most {_MAX_STORED_BYTES // 10**6} MB:"
            " reduce its size, or give its path."
        )


def _store_image(content: bytes) -> str:
    read_image(content, min_side=1)  # Raises MediaError unless it is an image.
    source = "sha256:" + hashlib.sha256(content).hexdigest()
    if not (path := get_source_path(source)).exists():
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(content)
    return source


def is_stored_image(source: str) -> bool:
    """Return whether `source` names an image that `to_source_string` stored."""
    return bool(_STORED_SOURCE.fullmatch(source))


def get_source_path(source: str) -> Path:
    """Return the file of `source`, which is a path or the name of a stored image."""
    if match := _STORED_SOURCE.fullmatch(source):
        return config.get_uploads_directory() / match[1]
    return Path(expand_user(source))


def _get_key_suffix(reference: ImageReference) -> str:
    """Invalidate what older releases cached for the files that they decoded wrongly."""
    path = get_source_path(reference["source"])
    config.check_readable(path)
    return get_decoder_revision(path)


def _load_image(reference: ImageReference, min_side: int | None) -> Image.Image:
    path = get_source_path(reference["source"])
    if get_media_type(path) != "image":
        return _load_frames(path, reference["hash"], 1)[0]
    config.check_readable(path)
    try:
        content = require_regular_file(path).read_bytes()
    except OSError as error:
        raise MediaError(f"The picture cannot be read ({error.strerror}).") from error
    # Hash the bytes that are decoded, so that no reply is cached under the wrong hash.
    if hashlib.sha256(content).hexdigest() != reference["hash"]:
        raise MediaError(_CHANGED_MESSAGE)
    return read_image(content, min_side=min_side)


def _has_pages(path: Path) -> bool:
    """Detect a PDF or TIFF by its signature, since a stored image has no suffix."""
    config.check_readable(path)
    with suppress(OSError), require_regular_file(path).open("rb") as file:
        header = file.read(32)
        return bool(pdf.SIGNATURE.match(header) or tiff.SIGNATURE.match(header))
    return False


def _load_frames(path: Path, digest: str, max_count: int) -> list[Image.Image]:
    frames = FrameSampler(max_count).load_frames(path, _PAGE_MIN_SIDE)
    if file_hashes.hash_file(path) != digest:
        raise MediaError(_CHANGED_MESSAGE)
    return frames[:max_count]
