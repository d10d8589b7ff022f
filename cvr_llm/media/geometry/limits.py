"""Size limits of 3D shapes. Parsers check them against a header or file size, before parsing."""

from cvr_llm.errors import MediaError

MAX_POINTS = 1_000_000_000  # A laser scan at the highest resolution has about 700 million.
MAX_FACES = 20_000_000
MAX_LOADED_BYTES = 2**30  # for formats that cannot be streamed


def check_point_count(count: int) -> None:
    """Raise MediaError if `count` exceeds `MAX_POINTS`."""
    if count > MAX_POINTS:
        raise MediaError(f"The cloud has more than {MAX_POINTS:,} points: subsample or split it.")


def check_face_count(count: int) -> None:
    """Raise MediaError if `count` exceeds `MAX_FACES`."""
    if count > MAX_FACES:
        raise MediaError(f"The mesh has more than {MAX_FACES:,} faces: simplify it.")


def check_loaded_bytes(byte_count: int) -> None:
    """Raise MediaError if `byte_count` exceeds `MAX_LOADED_BYTES`."""
    if byte_count > MAX_LOADED_BYTES:
        raise MediaError(
            f"The shape takes more than {MAX_LOADED_BYTES // 2**20:,} MB in this format:"
            " simplify it, or save its points as LAZ or binary PLY."
        )
