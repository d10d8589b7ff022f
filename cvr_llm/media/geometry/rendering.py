"""Multi-view rendering of a 3D shape, by six perspective cameras at an elevation of 30 degrees."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from cvr_llm.arrays import Float64Array, Int64Array
from cvr_llm.media.geometry.rasterizer import INVERSE_DEPTH_SCALE, rasterize_triangles
from cvr_llm.media.geometry.reader import Shape
from cvr_llm.media.geometry.surfels import build_surfel_mesh

_VIEW_SIZE = 224
_SUPERSAMPLING = 2  # Antialiases edges, and keeps thin structures connected.
_CANVAS_SIZE = _VIEW_SIZE * _SUPERSAMPLING
_FILL_FRACTION = 0.92  # of the image side, in the view where the shape is largest
_ELEVATION = np.radians(30)
_AZIMUTHS = np.radians(np.arange(15, 360, 60))  # offset, so that no view is axis-aligned
_CAMERA_DISTANCE = 4.0  # from the center of the unit sphere
_LIGHT_DIRECTION = np.array([-0.3, -0.5, 0.81])  # in camera space: from the upper left
_AMBIENT_INTENSITY = 0.35
_DIFFUSE_INTENSITY = 0.55
_OCCLUSION_GAIN = 70
_MAX_OCCLUSION = 0.45
_OCCLUSION_WINDOW = 11  # pixels, at half resolution


def render_views(shape: Shape, style: Literal["depth", "shaded"]) -> list[Image.Image]:
    """Render six RGB images of 224 x 224 pixels.

    Args:
        shape: A mesh, or a point cloud, which is drawn as surfels.
        style: "depth" for depth maps on black, in which nearer is brighter. "shaded" for gray
            Lambertian shading with ambient occlusion, on white.
    """
    if len(shape.faces):
        vertices, faces = shape.points, shape.faces
    else:
        vertices, faces = build_surfel_mesh(shape.points)
    rotations = [_get_camera_rotation(azimuth) for azimuth in _AZIMUTHS]
    normals = _compute_face_normals(vertices, faces)
    views = []
    for rotation, projected in zip(rotations, _project_vertices(vertices, rotations), strict=True):
        face_indices, inverse_depth = rasterize_triangles(projected, faces, _CANVAS_SIZE)
        if style == "depth":
            view = _draw_depth_map(inverse_depth)
        else:
            view = _draw_shaded(face_indices, inverse_depth, rotation @ normals.T)
        views.append(view.convert("RGB"))
    return views


def _get_camera_rotation(azimuth: float) -> Float64Array:
    """Return the world-to-camera rotation [3, 3]. Its rows point right, down and to the camera."""
    horizontal = np.array([np.sin(azimuth), -np.cos(azimuth), 0])
    backward = np.cos(_ELEVATION) * horizontal + [0, 0, np.sin(_ELEVATION)]
    right = np.array([np.cos(azimuth), np.sin(azimuth), 0])
    return np.stack([right, np.cross(right, backward), backward])


def _project_vertices(vertices: Float64Array, rotations: list[Float64Array]) -> list[Float64Array]:
    """Return column, row and inverse depth [n, 3] per view. Views are centered, at one scale."""
    views = []
    for rotation in rotations:
        x, y, z = rotation @ vertices.T
        inverse_depth = 1 / (_CAMERA_DISTANCE - z)  # Unlike depth, it is linear in screen space.
        view = np.stack([x * inverse_depth, y * inverse_depth, inverse_depth])
        view[:2] -= (view[:2].min(axis=1, keepdims=True) + view[:2].max(axis=1, keepdims=True)) / 2
        views.append(view)
    scale = _FILL_FRACTION * _CANVAS_SIZE / 2 / max(view[:2].max() for view in views)
    for view in views:
        view[:2] = view[:2] * scale + _CANVAS_SIZE / 2
    return [view.T for view in views]


def _compute_face_normals(vertices: Float64Array, faces: Int64Array) -> Float64Array:
    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)
    lengths: Float64Array = np.linalg.norm(normals, axis=1, keepdims=True)
    return normals / np.maximum(lengths, 1e-30)


def _draw_shaded(
    face_indices: NDArray[np.int32], inverse_depth: Int64Array, normals: Float64Array
) -> Image.Image:
    """Shade the rasterizer's output, given `normals` [3, faces] in camera space."""
    # Lighting is two-sided, because winding order varies between files.
    brightness = _AMBIENT_INTENSITY + _DIFFUSE_INTENSITY * np.abs(_LIGHT_DIRECTION @ normals)
    palette = (255 * np.append(brightness, 1)).astype(np.uint8)  # Index -1 is the white background.
    image = Image.fromarray(palette.take(face_indices)).reduce(_SUPERSAMPLING)
    occlusion = _draw_ambient_occlusion(inverse_depth[::_SUPERSAMPLING, ::_SUPERSAMPLING])
    return ImageChops.multiply(image, occlusion)


def _draw_ambient_occlusion(scaled_inverse_depth: Int64Array) -> Image.Image:
    """Darken pixels that are deeper than their neighborhood: unsharp masking of the z-buffer."""
    from scipy.ndimage import uniform_filter

    inverse_depth = scaled_inverse_depth.astype(np.float32) / np.float32(INVERSE_DEPTH_SCALE)
    is_foreground = inverse_depth > 0
    # The foreground's local mean, computed at half resolution.
    blurred = uniform_filter(inverse_depth[::2, ::2], _OCCLUSION_WINDOW, output=np.float32)
    coverage = uniform_filter(is_foreground[::2, ::2], _OCCLUSION_WINDOW, output=np.float32)
    local_mean = (blurred / np.maximum(coverage, 1e-3)).repeat(2, axis=1).repeat(2, axis=0)
    occlusion = ((local_mean - inverse_depth) * _OCCLUSION_GAIN).clip(0, _MAX_OCCLUSION)
    return Image.fromarray((255 - 255 * (occlusion * is_foreground)).astype(np.uint8))


def _draw_depth_map(inverse_depth: Int64Array) -> Image.Image:
    pixels = np.zeros(inverse_depth.shape, dtype=np.uint8)
    is_foreground = inverse_depth >= 0
    values = inverse_depth[is_foreground]
    if values.size:
        pixels[is_foreground] = np.interp(values, [values.min(), values.max()], [64, 255])
    return Image.fromarray(pixels).reduce(_SUPERSAMPLING)
