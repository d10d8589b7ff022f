"""Conversion of ICC-profiled and HDR images to sRGB, the color space that models are trained on."""

import io
import threading
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageFilter

from cvr_llm.arrays import Float64Array

# Code points of ITU-T H.273.
HDR_TRANSFERS = (16, 18)  # PQ and HLG
BT2020_PRIMARIES = 9

_LUT_SIZE = 52  # every fifth of the 256 levels
_MAX_IDENTITY_ERROR = 2  # levels; a transform that changes no color by more is skipped
_lut_lock = threading.Lock()


def get_srgb_transform(icc_profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `icc_profile` to sRGB, for images of the Pillow `mode`.

    Returns:
        None if the profile is absent, invalid or equivalent to sRGB.
    """
    return _build_srgb_transform(icc_profile, mode) if isinstance(icc_profile, bytes) else None


def tone_map_to_srgb(image: Image.Image, transfer: int) -> Image.Image:
    """Tone-map an RGB `image` with BT.2020 primaries and a `transfer` in `HDR_TRANSFERS`."""
    with _lut_lock:  # Building takes seconds, so concurrent callers wait for one result.
        lookup_table = _build_tone_mapping_lut(transfer)
    return image.filter(lookup_table)


def downscale_image(image: Image.Image, min_side: int | None) -> Image.Image:
    """Reduce `image` by the largest integer factor that leaves both sides at least `min_side`.

    Call this before a color conversion, which costs more per pixel than decoding.
    """
    factor = min(image.size) // min_side if min_side else 1
    return image.reduce(factor) if factor > 1 else image


@lru_cache(maxsize=32)
def _build_srgb_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    srgb = ImageCms.createProfile("sRGB")
    try:
        transform = ImageCms.buildTransform(io.BytesIO(icc_profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:  # Image viewers also ignore an invalid profile.
        return None
    probe = Image.fromarray(_build_color_cube(6).round().astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), dtype=int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _MAX_IDENTITY_ERROR else None


@cache
def _build_tone_mapping_lut(transfer: int) -> ImageFilter.Color3DLUT:
    """Sample FFmpeg's tone mapping into a 3D lookup table. Its filter takes seconds to set up."""
    import av.filter

    cube = (_build_color_cube(_LUT_SIZE) * 257).round().astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(cube, format="rgb48le")
    frame.color_trc, frame.color_primaries = transfer, BT2020_PRIMARIES
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add("buffer", f"video_size={frame.width}x{frame.height}:pix_fmt=rgb48le:time_base=1"),
        graph.add("scale", "out_transfer=iec61966-2-1:out_primaries=bt709"),
        graph.add("format", "rgb48le"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    table = graph.vpull().to_ndarray().astype(np.float32) / 65535
    return ImageFilter.Color3DLUT(_LUT_SIZE, table.ravel())


def _build_color_cube(levels: int) -> Float64Array:
    """Return an RGB grid [levels, levels**2, 3] over 0..255, in which red varies fastest."""
    blue, green, red = np.meshgrid(*[np.linspace(0, 255, levels)] * 3, indexing="ij")
    return np.stack([red, green, blue], axis=-1).reshape(levels, -1, 3)
