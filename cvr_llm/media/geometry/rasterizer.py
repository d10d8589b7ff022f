"""A scanline triangle rasterizer with a z-buffer, vectorized in NumPy.

Triangles are split into one horizontal span per pixel row, and spans into pixels. The z-buffer
keeps each pixel's maximum 64-bit key: fixed-point inverse depth in the high 32 bits, and the face
index in the low 32.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import Float64Array, Int64Array

INVERSE_DEPTH_SCALE = 2**62
_BATCH_SIZE = 15_000  # spans or pixels, so that the working arrays fit in the CPU cache
_MIN_DETERMINANT = 1e-6  # square pixels; a thinner triangle's depth slope would overflow a key


def rasterize_triangles(
    vertices: Float64Array, faces: Int64Array, size: int
) -> tuple[NDArray[np.int32], Int64Array]:
    """Draw triangles without back-face culling. Each covers the pixels whose centers it contains.

    Args:
        vertices: [n, 3], column and row in [0, size], and inverse depth in (0, 1).
        faces: [m, 3], indices into `vertices`.
        size: The width and height of the image.

    Returns:
        The index of the nearest face at each pixel, and its inverse depth times
        `INVERSE_DEPTH_SCALE`. Both are [size, size], and -1 in the background.
    """
    z_buffer = np.full((size, size), -1, dtype=np.int64)
    x, y, z = np.ascontiguousarray(vertices.T) - [[0.5], [0.5], [0]]
    row_a, row_b, row_c = np.ceil(y).astype(np.int64)[faces.T]
    top_rows = np.minimum(np.minimum(row_a, row_b), row_c)
    heights = np.maximum(np.maximum(row_a, row_b), row_c) - top_rows
    visible_faces = np.flatnonzero(heights)
    for batch in _split_batches(heights[visible_faces]):
        corners = faces[visible_faces[batch]]
        corners = np.take_along_axis(corners, y[corners].argsort(axis=1), axis=1).T
        _draw_triangles(z_buffer, visible_faces[batch], x[corners], y[corners], z[corners])
    return z_buffer.astype(np.int32), z_buffer


def _draw_triangles(
    z_buffer: Int64Array,
    face_indices: Int64Array,
    x: Float64Array,
    y: Float64Array,
    z: Float64Array,
) -> None:
    """Update `z_buffer`. `x`, `y` and `z` are [3, triangles], with corners from top to bottom."""
    (x1, x2), (y1, y2), (z1, z2) = x[1:] - x[0], y[1:] - y[0], z[1:] - z[0]
    determinant = x1 * y2 - x2 * y1
    is_degenerate = np.abs(determinant) < _MIN_DETERMINANT
    determinant[is_degenerate] = 1
    triangles, rows, columns, widths = _compute_spans(x, y, is_degenerate)

    # key = origin_key + column_step * column + row_step * row, exact modulo 2**64 on overflow.
    slope_x = (z1 * y2 - z2 * y1) / determinant
    slope_y = (z2 * x1 - z1 * x2) / determinant
    x0, y0 = x[0].astype(np.int64), y[0].astype(np.int64)
    column_step, row_step = _encode_depth(slope_x), _encode_depth(slope_y)
    origin_key = _encode_depth(z[0] + slope_x * (x0 - x[0]) + slope_y * (y0 - y[0])) + face_indices
    origin_key -= column_step * x0 + row_step * y0

    # Within a span, key = intercept + slope * pixel, where pixel = row * size + column.
    size = len(z_buffer)
    slopes = column_step[triangles]
    intercepts = origin_key[triangles] + (row_step - column_step * size)[triangles] * rows
    first_pixels = rows * size + columns
    for batch in _split_batches(widths):
        pixels = _concatenate_ranges(first_pixels[batch], widths[batch])
        keys = slopes[batch].repeat(widths[batch])
        keys *= pixels
        keys += intercepts[batch].repeat(widths[batch])
        np.maximum.at(z_buffer.ravel(), pixels, keys)


def _compute_spans(
    x: Float64Array, y: Float64Array, is_degenerate: NDArray[np.bool]
) -> tuple[Int64Array, Int64Array, Int64Array, Int64Array]:
    """Return the triangle index, row, first column and width of each non-empty span."""
    corner_rows = np.ceil(y).astype(np.int64)
    # Each triangle is split at its middle corner: all upper halves, then all lower halves.
    heights = (np.diff(corner_rows, axis=0) * ~is_degenerate).ravel()
    rows = _concatenate_ranges(corner_rows[:2].ravel(), heights)

    def intersect_edges(starts: list[int], ends: list[int]) -> Float64Array:
        """Return each row's column on an edge, given its corners for the upper and lower half."""
        slope = (x[ends] - x[starts]) / np.maximum(y[ends] - y[starts], 1e-9)
        intercept = x[starts] - slope * y[starts]
        columns: Float64Array = np.ceil(intercept.repeat(heights) + slope.repeat(heights) * rows)
        return columns

    long_edge = intersect_edges([0, 0], [2, 2])
    short_edge = intersect_edges([0, 1], [1, 2])
    non_empty = np.flatnonzero(long_edge != short_edge)
    long_columns = long_edge[non_empty].astype(np.int64)
    short_columns = short_edge[non_empty].astype(np.int64)
    triangles = np.tile(np.arange(len(is_degenerate)), 2).repeat(heights)
    first_columns = np.minimum(long_columns, short_columns)
    widths = np.abs(long_columns - short_columns)
    return triangles[non_empty], rows[non_empty], first_columns, widths


def _encode_depth(inverse_depth: Float64Array) -> Int64Array:
    return (inverse_depth * (INVERSE_DEPTH_SCALE >> 32)).astype(np.int64) << 32


def _concatenate_ranges(starts: Int64Array, lengths: Int64Array) -> Int64Array:
    """Concatenate `arange(start, start + length)` for each pair, without a Python loop."""
    values = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    values += np.arange(len(values))
    return values


def _split_batches(sizes: Int64Array) -> Iterator[slice]:
    """Yield consecutive slices of `sizes` that each sum to about `_BATCH_SIZE`."""
    cumulative_sizes = sizes.cumsum()
    start = 0
    while start < len(sizes):
        limit = cumulative_sizes[start] + _BATCH_SIZE
        stop = int(cumulative_sizes.searchsorted(limit, side="right"))
        yield slice(start, stop)
        start = stop
