"""Point cloud parsers. Each streams chunks [points, 3], so a scan need not fit in memory.

They raise ValueError for a malformed file, with a reason that the caller puts in a MediaError.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import Float64Array
from cvr_llm.media.geometry.limits import check_loaded_bytes, check_point_count
from cvr_llm.media.geometry.point_tables import CHUNK_SIZE, detect_table, parse_rows

SAMPLE_SIZE = 40_000  # about one point per pixel of a rendered view

_MAX_HEADER_LINES = 1_000
_XYZ_BYTES_PER_POINT = 64  # XYZ declares no point count, so it is estimated from the file size.
_METERS_PER_DEGREE = 111_320
_GEOGRAPHIC_MODEL_GEOKEY = (1024, 2)  # GeoTIFF's GTModelTypeGeoKey and ModelTypeGeographic
_MIN_SPLAT_OPACITY_LOGIT = -2  # an opacity of 12%
_PLY_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_PLY_DTYPES = {"char": "i1", "uchar": "u1", "int": "i4", "uint": "u4", "float": "f4"}


def sample_points(chunks: Iterable[Float64Array]) -> Float64Array:
    """Return up to `SAMPLE_SIZE` finite points [n, 3], by seeded reservoir sampling.

    The result does not depend on chunk boundaries. Strided sampling would alias with scan lines.
    """
    rng = np.random.default_rng(0)
    points, priorities = np.empty((0, 3)), np.empty(0)
    for chunk in chunks:
        finite_points = chunk[np.isfinite(chunk).all(axis=1)]
        points = np.concatenate([points, finite_points])
        priorities = np.concatenate([priorities, rng.random(len(finite_points))])
        if len(points) > SAMPLE_SIZE:
            indices = np.sort(priorities.argpartition(SAMPLE_SIZE)[:SAMPLE_SIZE])
            points, priorities = points[indices], priorities[indices]
    return points


def read_xyz(path: Path) -> Iterator[Float64Array]:
    """Read a delimited text file with one point per row."""
    check_point_count(path.stat().st_size // _XYZ_BYTES_PER_POINT)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from parse_rows(*detect_table(file))


def read_las(path: Path) -> Iterator[Float64Array]:
    """Read a LAS or LAZ file. Longitude and latitude are projected to meters."""
    import laspy

    with laspy.open(path, read_evlrs=False) as reader:
        check_point_count(reader.header.point_count)
        scale = np.ones(3)
        if any(map(_is_geographic_crs, reader.header.vlrs)):
            scale[:2] = _METERS_PER_DEGREE
            scale[0] *= np.cos(np.radians(reader.header.mins[1]))
        for chunk in reader.chunk_iterator(CHUNK_SIZE):
            yield np.column_stack([chunk.x, chunk.y, chunk.z]) * scale


def _is_geographic_crs(record: Any) -> bool:
    """Return whether a LAS header record (WKT or GeoTIFF keys) declares coordinates in degrees."""
    if wkt := getattr(record, "string", ""):
        return "GEOGC" in wkt and "PROJC" not in wkt
    keys = getattr(record, "geo_keys", ())
    return any((key.id, key.value_offset) == _GEOGRAPHIC_MODEL_GEOKEY for key in keys)


def read_npy(path: Path) -> Iterator[Float64Array]:
    """Read a NumPy array. It is memory-mapped, and never unpickled."""
    return _split_array(np.lib.format.open_memmap(path, mode="r"))


def read_npz(path: Path) -> Iterator[Float64Array]:
    """Read a NumPy archive's only array, or the one named points, xyz, vertices or pos."""
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        names = [name for name in ("points", "xyz", "vertices", "pos") if name in entries]
        if not names and len(entries) != 1:
            raise ValueError('none of its arrays is named "points"')
        entry = entries[names[0]] if names else archive.infolist()[0]
        check_loaded_bytes(entry.file_size)
        with archive.open(entry) as file:
            return _split_array(np.lib.format.read_array(file, allow_pickle=False))


def read_pcd(path: Path) -> Iterator[Float64Array]:
    """Read a Point Cloud Library file. A compressed one is loaded whole."""
    from pypcd4.pypcd4 import MetaData, PointCloud

    lines, offset = _read_header(path, last_keyword="DATA")
    header = MetaData.parse_header([line for line in lines if line and not line.startswith("#")])
    dtype = header.build_dtype()
    check_point_count(header.points)
    if lines[-1].endswith("compressed"):
        check_loaded_bytes(header.points * dtype.itemsize)
        return _split_array(PointCloud.from_path(path).pc_data)
    return _read_records(path, offset, dtype, header.points, is_text=lines[-1].endswith("ascii"))


def read_ply_points(path: Path) -> Iterator[Float64Array] | None:
    """Read a PLY file that is a flat table of vertices. Returns None for any other PLY file."""
    lines, offset = _read_header(path, last_keyword="end_header")
    encoding = "ascii"
    element_counts: dict[str, int] = {}
    property_types: list[tuple[str, str]] = []
    for line in lines:
        match line.split():
            case ["format", name, _]:
                encoding = name
            case ["element", name, count]:
                element_counts[name] = int(count)
            case ["property", *type_names, name] if list(element_counts) == ["vertex"]:
                property_types.append((name, type_names[0]))
    check_point_count(element_counts.get("vertex", 0))
    has_list_property = any(type_name == "list" for _, type_name in property_types)
    if element_counts.get("face") or not property_types or has_list_property:
        return None
    fields = [(name, _PLY_DTYPES.get(type_name, type_name)) for name, type_name in property_types]
    dtype = np.dtype(fields).newbyteorder(_PLY_BYTE_ORDERS[encoding])  # type: ignore[arg-type]
    return _read_records(path, offset, dtype, element_counts["vertex"], is_text=encoding == "ascii")


def _read_header(path: Path, last_keyword: str) -> tuple[list[str], int]:
    """Return the lines through the one that starts with `last_keyword`, and the data's offset."""
    lines = []
    with path.open("rb") as file:
        for _ in range(_MAX_HEADER_LINES):
            lines.append(file.readline(10_000).decode("utf-8-sig", errors="replace").strip())
            if lines[-1].startswith(last_keyword):
                return lines, file.tell()
    raise ValueError(f"its header has no {last_keyword} line")


def _read_records(
    path: Path, offset: int, dtype: np.dtype[Any], point_count: int, *, is_text: bool
) -> Iterator[Float64Array]:
    """Read `point_count` records of the structured `dtype`, starting at byte `offset`."""
    names = dtype.names or ()
    columns = _find_xyz_columns(names)
    if {"opacity", "scale_0"} <= set(names):  # Gaussian splats
        columns.append(names.index("opacity"))
    remaining = point_count
    with path.open("rb") as file:
        file.seek(offset)
        if is_text:
            with io.TextIOWrapper(file, encoding="ascii", errors="replace") as lines:
                rows = islice(filter(str.strip, lines), point_count)
                for chunk in parse_rows(rows, None, columns):
                    remaining -= len(chunk)
                    yield _drop_transparent_splats(chunk)
        else:
            while remaining > 0:
                records = np.fromfile(file, dtype, min(remaining, CHUNK_SIZE))
                if not len(records):
                    break
                remaining -= len(records)
                fields = [records[names[column]] for column in columns]
                yield _drop_transparent_splats(np.stack(fields, axis=1, dtype=np.float64))
    if remaining:
        raise ValueError(f"it ends before the last of its {point_count} points")


def _drop_transparent_splats(rows: Float64Array) -> Float64Array:
    """Filter `rows` of x, y, z and an optional opacity logit. [n, 3 or 4] -> [m, 3]"""
    return rows if rows.shape[1] == 3 else rows[rows[:, 3] >= _MIN_SPLAT_OPACITY_LOGIT, :3]


def _split_array(array: NDArray[Any]) -> Iterator[Float64Array]:
    """Yield chunks of an array that has fields x, y and z, or is [3, n] or [..., 3 to 16]."""
    if names := array.dtype.names:
        axes = [array[names[column]].reshape(-1) for column in _find_xyz_columns(names)]
    elif array.ndim == 2 and array.shape[0] == 3 and array.shape[1] > 3:
        axes = list(array)
    elif array.ndim > 2 and min(array.shape[-3:-1]) > 1 and np.fmin.reduce(array, None) >= 0:
        # A depth camera's grid of points has negative x values, whereas pixels are non-negative.
        raise ValueError(f"its array of shape {array.shape} appears to be an image")
    elif array.ndim >= 2 and 3 <= array.shape[-1] <= 16:
        axes = list(array.reshape(-1, array.shape[-1]).T[:3])
    else:
        raise ValueError(f"its array has shape {array.shape}, expected (points, 3)")
    check_point_count(len(axes[0]))
    for start in range(0, len(axes[0]), CHUNK_SIZE):
        columns = [axis[start : start + CHUNK_SIZE] for axis in axes]
        yield np.stack(columns, axis=1, dtype=np.float64)


def _find_xyz_columns(names: Sequence[str]) -> list[int]:
    lowercase_names = [name.lower() for name in names]
    if not {"x", "y", "z"} <= set(lowercase_names):
        raise ValueError("it has no fields named x, y and z")
    return [lowercase_names.index(axis) for axis in "xyz"]
