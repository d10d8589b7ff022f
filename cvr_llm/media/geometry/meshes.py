"""Mesh parsers. Each returns vertices [n, 3] and triangles [m, 3] of vertex indices."""

import io
import re
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from cvr_llm.arrays import Float64Array, Int64Array
from cvr_llm.media.geometry.limits import check_face_count, check_loaded_bytes, check_point_count

NO_FACES: Int64Array = np.empty((0, 3), dtype=np.int64)

_OFF_KEYWORD = re.compile(r"(ST)?C?N?OFF")


def read_off(path: Path) -> tuple[Float64Array, Int64Array]:
    """Read an OFF file. Accepts comments, colors, polygons, and ModelNet's header `OFF3 1 0`."""
    check_loaded_bytes(path.stat().st_size)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = filter(None, (line.partition("#")[0].strip() for line in file))
        counts = (_OFF_KEYWORD.sub("", next(lines, "")) or next(lines, "")).split()
        if len(counts) < 2 or not (counts[0] + counts[1]).isdecimal():
            raise ValueError("it does not begin with the vertex and face counts")
        vertex_count, face_count = map(int, counts[:2])
        check_point_count(vertex_count)
        check_face_count(face_count)
        vertex_lines = list(islice(lines, vertex_count))
        face_lines = list(islice(lines, face_count))
    if (len(vertex_lines), len(face_lines)) != (vertex_count, face_count):
        raise ValueError("it ends before its last vertex or face")
    if not vertex_lines:
        return np.empty((0, 3)), NO_FACES
    return np.loadtxt(vertex_lines, usecols=(0, 1, 2), ndmin=2), _parse_off_faces(face_lines)


def _parse_off_faces(lines: list[str]) -> Int64Array:
    if lines and all(line.startswith("3 ") for line in lines):  # Fast path: only triangles.
        return np.loadtxt(lines, dtype=np.int64, usecols=(1, 2, 3), ndmin=2)
    triangles = chain.from_iterable(map(_triangulate_off_polygon, lines))
    return np.array(list(triangles), dtype=np.int64).reshape(-1, 3)


def _triangulate_off_polygon(line: str) -> list[tuple[int, int, int]]:
    """Return the fan triangulation of a face: a vertex count, indices and an optional color."""
    count, *fields = line.split()
    indices = [int(field) for field in fields[: int(count)]]
    if len(indices) != int(count):
        raise ValueError(f"a face lists {len(indices)} vertices, expected {count}")
    return [(indices[0], second, third) for second, third in pairwise(indices[1:])]


def read_scene(path: Path) -> tuple[Float64Array, Int64Array]:
    """Read a PLY, OBJ, STL or GLB file, and merge its scene graph into one mesh."""
    import trimesh

    check_loaded_bytes(path.stat().st_size)
    # Without a path, trimesh cannot open other files that this one references.
    scene = trimesh.load_scene(
        io.BytesIO(path.read_bytes()), path.suffix[1:].lower(), process=False, skip_materials=True
    )
    nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
    instances = [(transform, scene.geometry[name]) for transform, name in nodes]
    # A small GLB file can instantiate one mesh many times.
    check_face_count(sum(len(getattr(mesh, "faces", ())) for _, mesh in instances))
    check_loaded_bytes(sum(mesh.vertices.nbytes for _, mesh in instances))
    vertices, faces = trimesh.util.append_faces(
        [trimesh.transform_points(mesh.vertices, transform) for transform, mesh in instances],
        [np.reshape(getattr(mesh, "faces", NO_FACES), (-1, 3)) for _, mesh in instances],
    )
    return np.asarray(vertices, np.float64), np.asarray(faces, np.int64)
