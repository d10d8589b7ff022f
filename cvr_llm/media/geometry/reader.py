"""Reading of a point cloud or mesh file as a 3D shape, normalized to the unit sphere with Z up."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from cvr_llm.arrays import Float64Array, Int64Array
from cvr_llm.errors import MediaError, summarize_error
from cvr_llm.media.geometry import meshes, point_clouds
from cvr_llm.media.validation import require_regular_file

_POINT_CLOUD_PARSERS = {
    ".xyz": point_clouds.read_xyz,
    ".pcd": point_clouds.read_pcd,
    ".npy": point_clouds.read_npy,
    ".npz": point_clouds.read_npz,
    ".las": point_clouds.read_las,
    ".laz": point_clouds.read_las,
}
SHAPE_SUFFIXES = frozenset({".ply", ".off", ".obj", ".stl", ".glb", *_POINT_CLOUD_PARSERS})
_Y_UP_SUFFIXES = {".glb", ".obj"}
_PLACEHOLDER_COUNT_RATIO = 10  # to the median number of copies of a point
# These are rotations: swapping two axes would mirror the shape.
_ROTATIONS_TO_Z_UP = {
    "x": np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
    "y": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "z": np.eye(3),
}


@dataclass(frozen=True, eq=False)
class Shape:
    """A triangle mesh or point cloud.

    Attributes:
        points: [n, 3], Z up, centered on the origin, with a maximum norm of 1.
        faces: [m, 3], indices into `points`. A point cloud has none.
    """

    points: Float64Array
    faces: Int64Array


def read_shape(path: Path, up: Literal["x", "y", "z"] | None = None) -> Shape:
    """Read the geometry of a file. Colors, textures and referenced files are ignored.

    Args:
        path: A file with one of the `SHAPE_SUFFIXES`.
        up: The file's vertical axis. The default is "y" for GLB and OBJ, and otherwise "z".

    Raises:
        MediaError: The file is unreadable, malformed, too large or has no extent.
    """
    suffix = path.suffix.lower()
    try:
        with np.errstate(all="ignore"):
            points, faces = _parse_file(require_regular_file(path), suffix)
            if len(faces):
                points, faces = _clean_mesh(points, faces)
            elif len(points):
                points = _drop_outliers(_drop_placeholder_points(points))
                _check_not_in_degrees(points)
            points = _normalize_to_unit_sphere(points)
    except MediaError:
        raise
    except Exception as error:  # Parsers raise many unrelated types for a damaged file.
        raise _to_media_error(error, path) from error
    up = up or ("y" if suffix in _Y_UP_SUFFIXES else "z")
    return Shape(points @ _ROTATIONS_TO_Z_UP[up].T, faces)


def _parse_file(path: Path, suffix: str) -> tuple[Float64Array, Int64Array]:
    if suffix in _POINT_CLOUD_PARSERS:
        return point_clouds.sample_points(_POINT_CLOUD_PARSERS[suffix](path)), meshes.NO_FACES
    if suffix == ".ply" and (chunks := point_clouds.read_ply_points(path)):
        return point_clouds.sample_points(chunks), meshes.NO_FACES
    points, faces = meshes.read_off(path) if suffix == ".off" else meshes.read_scene(path)
    return (points if len(faces) else point_clouds.sample_points([points])), faces


def _clean_mesh(points: Float64Array, faces: Int64Array) -> tuple[Float64Array, Int64Array]:
    """Drop faces with a non-finite vertex, and unused vertices, which would distort the bounds."""
    if faces.min() < 0 or faces.max() >= len(points):
        raise ValueError("a face references a vertex that does not exist")
    is_finite = np.isfinite(points.sum(axis=1))
    faces = faces[is_finite[faces].all(axis=1)]
    is_used = np.zeros(len(points), dtype=bool)
    is_used[faces] = True
    new_indices = is_used.cumsum() - 1
    return points[is_used], new_indices[faces]


def _drop_placeholder_points(points: Float64Array) -> Float64Array:
    """Drop heavily duplicated points: scanners write a fixed one for each beam without a return."""
    _, inverse, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    median_count = np.quantile(counts, 0.5, method="lower")
    # A placeholder is also over a thousandth of the cloud.
    max_count = max(_PLACEHOLDER_COUNT_RATIO * median_count, len(points) / 1000)
    return points[counts[inverse.ravel()] <= max_count]


def _drop_outliers(points: Float64Array) -> Float64Array:
    """Drop points far outside the 1st to 99th percentile box, which would dominate the scale."""
    low, high = np.quantile(points, [0.01, 0.99], axis=0, method="nearest")
    margin = (high - low).max() or np.inf
    is_inlier = np.all((points >= low - margin) & (points <= high + margin), axis=1)
    return points.compress(is_inlier, axis=0)


def _check_not_in_degrees(points: Float64Array) -> None:
    """Reject x and y in degrees with z in meters, which would render as a vertical line."""
    if len(points) and np.all(np.abs(points[:, :2]) <= (360, 180)):
        *horizontal_extents, height = np.ptp(points, axis=0)
        distance_from_origin = np.abs(points[0, :2]).max()
        # The cloud is a thin vertical line, and too far from the origin to be a modelled pole.
        if 0 < 200 * max(horizontal_extents) < min(height, 10 * distance_from_origin):
            raise MediaError("The coordinates seem to be in degrees: project them to meters.")


def _normalize_to_unit_sphere(points: Float64Array) -> Float64Array:
    if not len(points):
        raise MediaError("The file contains no points: export the shape again.")
    center: Float64Array = points.min(axis=0) / 2 + points.max(axis=0) / 2
    points = points - center
    if not points.any():
        raise MediaError("All points are identical: export the shape again, uncompressed.")
    points /= np.abs(points).max()  # This prevents overflow in the norm.
    points /= np.linalg.norm(points, axis=1).max()
    return points


def _to_media_error(error: Exception, path: Path) -> MediaError:
    """Describe `error` without `path`, since a remote model may receive the message."""
    if isinstance(error, OSError) and error.filename:
        return MediaError(f"The file cannot be opened: {error.strerror}.")
    reason = summarize_error(error).replace(str(path), "the file").rstrip(".")
    format_name = path.suffix[1:].upper()
    return MediaError(f"This is not a readable {format_name} file ({reason}): export it again.")
