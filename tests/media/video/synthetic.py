"""Synthetic videos whose scenes are red (0), green (1) or blue (2) textures."""

import av
import numpy as np
from PIL import Image

FRAME_RATE = 25
_CODEC_OPTIONS = {
    "libx264": {"sc_threshold": "0", "preset": "veryfast"},
    "libx265": {"x265-params": "log-level=none", "preset": "ultrafast"},
    "libvpx": {"deadline": "realtime", "cpu-used": "8"},
}


def make_texture(scene):
    noise = np.random.default_rng(scene).integers(0, 70, (12, 16, 3), np.uint8)
    pixels = np.array(Image.fromarray(noise).resize((128, 96), Image.Resampling.BICUBIC))
    pixels[..., scene] += 160
    return pixels


def get_scene_index(image):
    return int(np.asarray(image).mean(axis=(0, 1)).argmax())


def write_scene_video(path, scenes, codec="libx264", *, speed=1, **options):
    """Write `scenes`, pairs of scene index and seconds, panning by `speed` pixels per frame."""
    stills = [
        still for n, seconds in scenes for still in [make_texture(n)] * round(seconds * FRAME_RATE)
    ]
    frames = (np.roll(still, speed * n, axis=1) for n, still in enumerate(stills))
    return encode_video(path, frames, codec, **options)


def encode_video(
    path, frames, codec="libx264", *, gop=50, x264="", delay=0, keep=None, rotation=0, options=None
):
    """Write RGB `frames`, starting `delay` seconds in. `keep(seconds)` filters the frames."""
    with av.open(path, "w", options=options or {}) as container:
        codec_options = _CODEC_OPTIONS.get(codec, {}) | ({"x264-params": x264} if x264 else {})
        stream = container.add_stream(codec, FRAME_RATE, codec_options, width=128, height=96)
        stream.codec_context.gop_size = gop
        if codec == "mjpeg":
            stream.codec_context.pix_fmt = "yuvj420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            if keep is None or keep(index / FRAME_RATE):
                frame = av.VideoFrame.from_ndarray(pixels)
                frame.pts = delay * FRAME_RATE + index
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
