"""A single pass over a video that yields thumbnails, and skips decoding where nothing changes.

Change is predicted in the compressed domain, from keyframes and packet sizes: new content
requires a large packet. GOP stands for group of pictures.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cvr_llm.errors import MediaError
from cvr_llm.media.video.gop import GroupOfPictures, read_gops
from cvr_llm.media.video.packet_decoder import TICKS_PER_SECOND, get_frame_time, open_decoders
from cvr_llm.media.video.reader import NO_FRAMES_MESSAGE, open_video
from cvr_llm.media.video.thumbnail import Thumbnail

if TYPE_CHECKING:
    from av import VideoFrame

_SAMPLE_INTERVAL_SECONDS = 0.25

_SHORT_GAP_SECONDS = 0.6  # Skipping a longer gap requires the same colors at both ends.
_LONG_GAP_SECONDS = 2.6  # Skipping a longer gap requires nearly the same pixels at both ends.
_MAX_COLOR_DIFFERENCE = 0.02
_MAX_BLOCK_COLOR_DIFFERENCE = 0.04
# A packet may contain a cut if its size exceeds this fraction of a keyframe's size.
_MIN_CUT_FRACTION = 0.4
# The same threshold for a cut within an inset (picture-in-picture) of a sixteenth of the frame.
# The packet's size must also be an outlier.
_MIN_INSET_CUT_FRACTION = _MIN_CUT_FRACTION / 16
_OUTLIER_RATIO = 3  # to the typical packet size, or to the median block color difference


class ThumbnailSampler:
    """A single-use iterable of a video's thumbnails, about four per second where it changes.

    Attributes:
        duration: In seconds. It is an estimate during iteration, and exact afterwards.
    """

    def __init__(self, path: Path) -> None:
        self.duration = 0.0
        self._path = path
        self._previous: Thumbnail | None = None
        self._next_continues_shot = False
        self._recent_packets = deque[tuple[int, float]](maxlen=100)  # size and time

    def __iter__(self) -> Iterator[Thumbnail]:
        with open_video(self._path) as reader:
            ticks = max(0, (reader.find_end() or 0) - (reader.stream.start_time or 0))
            self.duration = ticks / reader.ticks_per_second
        with open_decoders(self._path) as (self._decoder, lookahead):
            keyframe, end = None, 0.0
            for gop in read_gops(lookahead.reader):
                keyframe = keyframe or lookahead.decode_keyframe(gop.first_packet, gop.start)
                next_keyframe = None
                if gop.next_keyframe:
                    next_keyframe = lookahead.decode_keyframe(gop.next_keyframe, gop.end)
                yield from self._sample_gop(gop, keyframe, next_keyframe)
                keyframe, end = next_keyframe, gop.end
            yield from self._sample_frames(self._decoder.flush_frames())
        if self._previous is None:
            raise MediaError(NO_FRAMES_MESSAGE)
        self.duration = max(end, self._previous.time + 1 / TICKS_PER_SECOND)

    def _sample_gop(
        self, gop: GroupOfPictures, keyframe: Thumbnail | None, next_keyframe: Thumbnail | None
    ) -> Iterator[Thumbnail]:
        """Decode `gop` until its remaining packets can be skipped."""
        packets = self._decoder.read_packets(gop)
        if keyframe and next_keyframe and _can_skip_remainder(gop, 0, keyframe, next_keyframe):
            yield from self._sample_frames(self._decoder.flush_frames())
            self._recent_packets.append((gop.first_packet.size, gop.start))
            yield from self._emit_thumbnail(keyframe)
            self._skip_packets(packets, keyframe, next_keyframe)
        for index, packet in enumerate(packets):
            self._recent_packets.append((packet.size, float(gop.times[index])))
            thumbnails = list(self._sample_frames(self._decoder.decode_packet(packet)))
            yield from thumbnails
            if not thumbnails or not next_keyframe:
                continue
            last = thumbnails[-1]
            if last.time > gop.start and _can_skip_remainder(gop, index + 1, last, next_keyframe):
                yield from self._sample_frames(self._decoder.flush_frames())
                self._skip_packets(packets, last, next_keyframe)

    def _skip_packets(self, packets: Iterator[object], before: Thumbnail, after: Thumbnail) -> None:
        deque(packets, maxlen=0)  # Exhaust the iterator.
        is_short_gap = after.time - before.time <= _SHORT_GAP_SECONDS
        self._next_continues_shot = _have_same_colors(before, after) and not is_short_gap

    def _sample_frames(self, frames: Sequence[VideoFrame]) -> Iterator[Thumbnail]:
        """Yield a thumbnail per sample interval, and of each keyframe and long-lasting frame."""
        for frame in frames:
            is_due = (
                self._previous is None
                or get_frame_time(frame) >= self._previous.time + _SAMPLE_INTERVAL_SECONDS
            )
            is_long = frame.duration > _SAMPLE_INTERVAL_SECONDS * TICKS_PER_SECOND
            if is_due or frame.key_frame or is_long:
                yield from self._emit_thumbnail(self._decoder.make_thumbnail(frame))

    def _emit_thumbnail(self, thumbnail: Thumbnail) -> Iterator[Thumbnail]:
        """Yield `thumbnail` with its change time, unless it is not later than the previous one."""
        previous_time = self._previous.time if self._previous else -1
        if thumbnail.time <= previous_time:
            return
        new_packets = [
            (size, time)
            for size, time in self._recent_packets
            if previous_time < time <= thumbnail.time
        ]
        _, change_time = max(new_packets, default=(0, thumbnail.time))
        self._previous = replace(
            thumbnail,
            continues_shot=self._next_continues_shot,
            seconds_since_change=thumbnail.time - change_time,
        )
        self._next_continues_shot = False
        yield self._previous


def _can_skip_remainder(
    gop: GroupOfPictures, decoded_count: int, last: Thumbnail, next_keyframe: Thumbnail
) -> bool:
    """Predict whether the packets of `gop` after the first `decoded_count` contain no cut."""
    gap = next_keyframe.time - last.time
    sizes = gop.inter_frame_sizes[decoded_count:]
    keyframe_size = min(gop.first_packet.size, (gop.next_keyframe or gop.first_packet).size)
    if gap > _LONG_GAP_SECONDS:
        if not last.is_near_duplicate(next_keyframe):
            return False
        if len(sizes) and (sizes - sizes.min()).sum() > keyframe_size:
            return False
    max_size = sizes.max(initial=0)
    if max_size > _MIN_CUT_FRACTION * keyframe_size:
        return False
    if gap <= _SHORT_GAP_SECONDS:
        return True
    if max_size > _MIN_INSET_CUT_FRACTION * keyframe_size:
        typical_size = np.percentile(gop.inter_frame_sizes, 80)  # a P-frame, even among B-frames
        if max_size > _OUTLIER_RATIO * typical_size:
            return False
    return _have_same_colors(last, next_keyframe)


def _have_same_colors(first: Thumbnail, second: Thumbnail) -> bool:
    """Return whether the color distributions match, and no block is an outlier, as an inset is."""
    if first.measure_color_difference(second) >= _MAX_COLOR_DIFFERENCE:
        return False
    distances = first.measure_block_color_differences(second)
    limit = max(_MAX_BLOCK_COLOR_DIFFERENCE, _OUTLIER_RATIO * float(np.median(distances)))
    return bool(distances.max() < limit)
