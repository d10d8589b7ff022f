"""Tiny copies of video frames, and the distances between them that shot detection uses."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

THUMBNAIL_SIZE = (32, 24)  # width and height
_BLOCK_SHAPE = (6, 8)  # rows and columns: a sixteenth of the thumbnail
_BLOCK_ROW_STRIDE = 3
_BLOCK_COLUMN_STRIDE = 2
_MAX_NOISE = 0.04  # the largest pixel difference, in 0..1, that compression causes


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A video frame reduced to `THUMBNAIL_SIZE`.

    Attributes:
        time: Seconds from the start of the video.
        pixels: [height * width, 3], in 0..1.
        load_image: Returns the frame at full resolution.
        continues_shot: Whether the preceding frames were skipped because they contain no cut.
        seconds_since_change: The time since the largest packet after the previous thumbnail.
    """

    time: float
    pixels: NDArray[np.float32]
    load_image: Callable[[], Image.Image]
    continues_shot: bool = False
    seconds_since_change: float = 0

    @property
    def start(self) -> float:
        """The estimated time at which this content appeared."""
        return round(self.time - self.seconds_since_change, 3)

    def measure_pixel_difference(self, other: Thumbnail) -> float:
        """Return the mean absolute difference of the pixels, in 0..1."""
        return float(np.abs(self.pixels - other.pixels).mean())

    def measure_color_difference(self, other: Thumbnail) -> float:
        """Return the mean Wasserstein distance of the channels, which motion barely affects."""
        return float(np.abs(self._sorted_pixels - other._sorted_pixels).mean())

    def measure_block_pixel_differences(self, other: Thumbnail) -> NDArray[np.float32]:
        """Return `measure_pixel_difference` within each overlapping block. -> [blocks]"""
        return np.asarray(np.abs(self._blocks - other._blocks).mean(axis=(1, 2)))

    def measure_block_color_differences(self, other: Thumbnail) -> NDArray[np.float32]:
        """Return `measure_color_difference` within each overlapping block. -> [blocks]"""
        return np.asarray(np.abs(self._sorted_blocks - other._sorted_blocks).mean(axis=(1, 2)))

    def is_near_duplicate(self, other: Thumbnail) -> bool:
        """Return whether no pixel differs by more than compression noise."""
        return bool(np.abs(self.pixels - other.pixels).max() < _MAX_NOISE)

    @cached_property
    def _sorted_pixels(self) -> NDArray[np.float32]:
        return np.sort(self.pixels, axis=0)

    @cached_property
    def _blocks(self) -> NDArray[np.float32]:
        """[blocks, 3, pixels per block]"""
        width, height = THUMBNAIL_SIZE
        channels = self.pixels.reshape(height, width, 3).transpose(2, 0, 1)
        windows = sliding_window_view(channels, (3, *_BLOCK_SHAPE))
        blocks = windows[0, ::_BLOCK_ROW_STRIDE, ::_BLOCK_COLUMN_STRIDE]
        return blocks.reshape(-1, 3, prod(_BLOCK_SHAPE))

    @cached_property
    def _sorted_blocks(self) -> NDArray[np.float32]:
        return np.sort(self._blocks, axis=2)
