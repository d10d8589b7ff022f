"""Surfels (surface elements): a small disc per point, oriented by PCA of its nearest neighbors."""

from itertools import product

import numpy as np

from cvr_llm.arrays import Float64Array, Int64Array

_NEIGHBOR_COUNT = 32  # With fewer, the normals of a thin two-sided surface are noisy.
_RADIUS_NEIGHBOR_RANK = 5  # Discs that reach this neighbor cover 98% of a random surface sample.
_MIN_RADIUS = 0.006  # about one pixel
_MAX_RADIUS = 0.15
_HEXAGON_ANGLES = np.arange(6) * np.pi / 3
_HEXAGON_VERTICES = np.stack([np.cos(_HEXAGON_ANGLES), np.sin(_HEXAGON_ANGLES)], axis=1)
_HEXAGON_FACES = np.array([[0, 2, 4], [0, 1, 2], [2, 3, 4], [4, 5, 0]])
_OCTAHEDRON_VERTICES = 0.1 * np.concatenate([np.eye(3), -np.eye(3)])
_OCTAHEDRON_FACES = np.array(list(product([0, 3], [1, 4], [2, 5])))


def build_surfel_mesh(points: Float64Array) -> tuple[Float64Array, Int64Array]:
    """Approximate the surface through `points` [n, 3], which lie within the unit sphere.

    Returns:
        The vertices [6n, 3] and triangles of one hexagon per distinct point, or of one octahedron
        if there are too few points to estimate normals.
    """
    from scipy.spatial import KDTree

    points = np.unique(points, axis=0)
    if len(points) < _NEIGHBOR_COUNT:
        return _merge_instances(points[:, None] + _OCTAHEDRON_VERTICES, _OCTAHEDRON_FACES)
    distances, indices = KDTree(points).query(points, _NEIGHBOR_COUNT)  # [n, k], itself first
    neighborhoods = points[indices]
    neighborhoods -= neighborhoods.mean(axis=1, keepdims=True)
    # The eigenvector of least variance is the normal, so the other two span the tangent plane.
    eigenvectors = np.linalg.eigh(neighborhoods.mT @ neighborhoods).eigenvectors
    tangents = eigenvectors.mT[:, 1:]  # [n, 2, 3]
    radii = distances[:, _RADIUS_NEIGHBOR_RANK]
    radii = np.minimum(radii, 2 * np.median(radii))  # Isolated points stay small.
    radii = radii.clip(_MIN_RADIUS, _MAX_RADIUS)
    hexagons = points[:, None] + radii[:, None, None] * (_HEXAGON_VERTICES @ tangents)
    return _merge_instances(hexagons, _HEXAGON_FACES)


def _merge_instances(instances: Float64Array, faces: Int64Array) -> tuple[Float64Array, Int64Array]:
    """Merge `instances` [n, vertices, 3] that share the topology `faces` into one mesh."""
    instance_count, vertex_count, _ = instances.shape
    index_offsets = vertex_count * np.arange(instance_count)[:, None, None]
    return instances.reshape(-1, 3), (index_offsets + faces).reshape(-1, 3)
