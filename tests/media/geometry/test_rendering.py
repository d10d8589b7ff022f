import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cvr_llm.media.geometry import rasterizer
from cvr_llm.media.geometry.meshes import NO_FACES
from cvr_llm.media.geometry.rasterizer import rasterize_triangles
from cvr_llm.media.geometry.reader import Shape
from cvr_llm.media.geometry.rendering import render_views


def make_shape(mesh):
    points = mesh.vertices - mesh.bounds.mean(axis=0)
    return Shape(np.array(points / np.linalg.norm(points, axis=1).max()), np.array(mesh.faces))


def render_gray_views(shape, style):
    return np.array([np.asarray(view)[..., 0] for view in render_views(shape, style)], dtype=int)


def rasterize_reference(vertices, faces, size):
    """Return each face's inverse depth at each pixel, by barycentric weights; -1 outside it."""
    rows, columns = np.mgrid[:size, :size].reshape(2, -1) + 0.5
    layers = []
    for x, y, z in vertices[faces].mT:
        weights = np.linalg.solve([x, y, np.ones(3)], [columns, rows, np.ones(size * size)])
        layers.append(np.where((weights >= 0).all(axis=0), z @ weights, -1))
    return np.reshape(layers, (-1, size, size))


CONE = make_shape(trimesh.creation.cone(radius=1, height=3))
SPHERE = make_shape(trimesh.creation.icosphere(4))


@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from([5, 50_000]))
def test_rasterize_matches_reference(seed, count, batch_size):
    vertices = np.random.default_rng(seed).random((3 * count, 3)) * [24, 24, 1]
    faces = np.arange(3 * count).reshape(-1, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rasterizer, "_BATCH_SIZE", batch_size)
        face_indices, inverse_depth = rasterize_triangles(vertices, faces, 24)
    layers = rasterize_reference(vertices, faces, 24)
    covered = layers.max(axis=0) >= 0
    assert np.array_equal(face_indices, np.where(covered, layers.argmax(axis=0), -1))
    assert inverse_depth[covered] / rasterizer.INVERSE_DEPTH_SCALE == pytest.approx(
        layers.max(axis=0)[covered], abs=1e-6
    )


def test_shared_edge_has_no_gap():
    square = np.array([[0, 0, 0.5], [8, 0, 0.5], [8, 8, 0.5], [0, 8, 0.5]])
    face_indices, _ = rasterize_triangles(square, np.array([[0, 1, 2], [0, 2, 3]]), 8)
    assert (face_indices >= 0).all()


@pytest.mark.parametrize(("style", "background"), [("depth", 0), ("shaded", 255)])
def test_views_are_deterministic_and_fill_frame(style, background):
    views = render_views(SPHERE, style)
    assert [(view.mode, view.size) for view in views] == [("RGB", (224, 224))] * 6
    assert views == render_views(SPHERE, style)
    for foreground in render_gray_views(SPHERE, style) != background:
        assert 200 < foreground.any(axis=0).sum() < 220
        assert np.array_equal(foreground, ndimage.binary_fill_holes(foreground))


def test_z_is_up():
    for foreground in render_gray_views(CONE, "depth") > 0:
        assert foreground[:112].sum() < foreground[112:].sum() / 2


def test_camera_elevation_is_30_degrees():
    foreground = (
        render_gray_views(make_shape(trimesh.creation.cylinder(1, height=1e-3)), "depth")[0] > 0
    )
    assert foreground.any(axis=1).sum() / foreground.any(axis=0).sum() == pytest.approx(
        0.5, abs=0.03
    )


def test_depth_map_nearer_is_brighter():
    row = render_gray_views(SPHERE, "depth")[0, 112]
    assert row[112] > row[60] > row[20] > row[0]


def test_ambient_occlusion_separates_parallel_faces():
    triangle = np.array([[-0.7, -0.7, -0.1], [0.7, -0.7, -0.1], [0, 0.9, -0.1]])
    shape = Shape(np.vstack([triangle, triangle * [0.4, 0.4, -1]]), np.arange(6).reshape(2, 3))
    view = render_gray_views(shape, "shaded")[0]
    assert np.ptp(view[ndimage.binary_erosion(view < 255, iterations=2)]) > 20


def test_shading_ignores_winding_order():
    flipped = Shape(CONE.points, CONE.faces[:, ::-1])
    assert (
        np.abs(render_gray_views(CONE, "shaded") - render_gray_views(flipped, "shaded")).mean()
        < 0.01
    )


def test_surfels_match_mesh_shading():
    points = np.random.default_rng(0).normal(size=(5000, 3))
    cloud = Shape(points / np.linalg.norm(points, axis=1, keepdims=True), NO_FACES)
    assert (
        np.abs(render_gray_views(cloud, "shaded") - render_gray_views(SPHERE, "shaded")).mean() < 4
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [2, 5, 100])
def test_collinear_points_are_rendered(count):
    line = Shape(np.linspace([0, 0, -1], [0, 0, 1], count), NO_FACES)
    assert render_gray_views(line, "depth").any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("style", ["depth", "shaded"])
def test_zero_area_mesh_is_rendered(style):
    degenerate_mesh = Shape(np.array([[0, 0, -1.0], [0, 0, 1.0]]), np.array([[0, 1, 1]]))
    assert len(render_views(degenerate_mesh, style)) == 6
