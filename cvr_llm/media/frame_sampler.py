"""Conversion of any media file to the list of frames that a model receives."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from PIL import Image

from cvr_llm import config
from cvr_llm.arrays import get_segment_centers
from cvr_llm.errors import MediaError
from cvr_llm.media import VERSION
from cvr_llm.media.files import get_media_type, list_frame_files
from cvr_llm.media.geometry.reader import SHAPE_SUFFIXES, read_shape
from cvr_llm.media.geometry.rendering import render_views
from cvr_llm.media.image.reader import STILL_SUFFIXES, read_frames
from cvr_llm.media.video.reader import VIDEO_SUFFIXES, read_video


@dataclass(frozen=True)
class FrameSampler:
    """Loads the frames of an image, document, video, frame directory or 3D shape.

    Attributes:
        video_frames: The maximum number of frames of a video or animation, or pages of a document.
        views: The rendering style of a 3D shape.
        up: The vertical axis of a 3D shape. None selects the convention of its file format.
    """

    video_frames: int = 8
    views: Literal["depth", "shaded"] = "shaded"
    up: Literal["x", "y", "z"] | None = None

    def get_cache_key(self, path: Path) -> str:
        """Return the string that, appended to a content hash, identifies the frames of `path`.

        It depends only on the suffix of `path`. Indexes store it, so its format must not change.
        """
        key = f" v{VERSION} {self._get_max_frames(path)}"
        suffix = path.suffix.lower()
        if suffix in SHAPE_SUFFIXES:
            return f"{key} {self.views} {self.up} {suffix}"
        return f"{key} video" if suffix in VIDEO_SUFFIXES else key

    def load_frames(self, path: Path, min_side: int | None = None) -> list[Image.Image]:
        """Decode or render `path` as one or more upright sRGB images.

        Args:
            path: A media file, or a directory whose images are the frames of one video.
            min_side: If set, images may be downscaled until their short side has this many pixels.

        Raises:
            MediaError: `path` cannot be decoded.
        """
        config.check_readable(path)
        match get_media_type(path):
            case "image":
                return read_frames(path, self._get_max_frames(path), min_side=min_side)
            case "shape":
                return render_views(read_shape(path, self.up), self.views)
            case "video" if not path.is_dir():
                return read_video(path, self.video_frames)
        files = list_frame_files(path)
        if not files:
            raise MediaError("The directory contains no images to use as video frames.")
        indices = get_segment_centers(len(files), self._get_max_frames(path))
        single_frame_sampler = replace(self, video_frames=1)
        return [single_frame_sampler.load_frames(files[index], min_side)[0] for index in indices]

    def _get_max_frames(self, path: Path) -> int:
        return 1 if path.suffix.lower() in STILL_SUFFIXES else self.video_frames
