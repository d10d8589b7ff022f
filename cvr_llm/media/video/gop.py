"""Splitting of a video's packets into groups of pictures (GOPs), without decoding them.

Times are in seconds from the start of the file.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cvr_llm.arrays import Float64Array, Int64Array
from cvr_llm.media.video.reader import VideoReader

if TYPE_CHECKING:
    from av import Packet, VideoStream

_MIN_GOP_SECONDS = 0.25  # In intra-only codecs, every frame is a keyframe.
# A larger backward jump is a timestamp discontinuity, as between concatenated recordings.
_MAX_BACKWARD_JUMP_SECONDS = 1.0
_DEFAULT_FRAME_RATE = 25


@dataclass(frozen=True)
class GroupOfPictures:
    """The timing and sizes of the packets from one keyframe up to the next.

    Attributes:
        first_packet: The keyframe, unless the file starts without one.
        next_keyframe: The `first_packet` of the next group, or None in the last group.
        times: [packets], the presentation times in decoding order.
        inter_frame_sizes: [packets], the bytes of each inter-coded frame, and 0 for keyframes.
        end: The time at which the group's last frame ends.
    """

    first_packet: Packet[VideoStream]
    next_keyframe: Packet[VideoStream] | None
    times: Float64Array
    inter_frame_sizes: Int64Array
    end: float

    @property
    def start(self) -> float:
        """The presentation time of `first_packet`."""
        return float(self.times[0])

    @property
    def durations(self) -> Float64Array:
        """[packets], derived from `times`, because containers often declare a constant duration."""
        boundaries = np.append(np.sort(self.times), self.end)
        ends = boundaries[np.searchsorted(boundaries[:-1], self.times, "right")]
        return np.asarray(ends - self.times).clip(0)


def read_gops(reader: VideoReader) -> Iterator[GroupOfPictures]:
    """Yield consecutive groups that together cover every packet of `reader`."""
    first_packet = None
    times: list[float] = []
    sizes: list[int] = []
    video_end = 0.0
    for packet, start, end in _read_timed_packets(reader):
        if first_packet is None:
            first_packet = packet
        elif packet.is_keyframe and start >= times[0] + _MIN_GOP_SECONDS:
            yield GroupOfPictures(first_packet, packet, np.array(times), np.array(sizes), start)
            first_packet, times, sizes = packet, [], []
        times.append(start)
        sizes.append(0 if packet.is_keyframe else packet.size)
        if not packet.is_discard:
            video_end = max(video_end, end)
    if first_packet is not None:
        yield GroupOfPictures(first_packet, None, np.array(times), np.array(sizes), video_end)


def _read_timed_packets(reader: VideoReader) -> Iterator[tuple[Packet[VideoStream], float, float]]:
    """Yield each packet with the start and end time of its frame, on a continuous timeline."""
    time_base = float(reader.stream.time_base or 1)
    default_duration = 1 / float(reader.stream.guessed_rate or _DEFAULT_FRAME_RATE)
    origin = (reader.container.start_time or 0) / 1e6  # from microseconds
    latest_end = 0.0
    for packet in reader.read_packets():
        timestamp = packet.dts if packet.pts is None else packet.pts
        # An elementary stream has no timestamps.
        start = latest_end if timestamp is None else timestamp * time_base - origin
        if latest_end and start < latest_end - _MAX_BACKWARD_JUMP_SECONDS and packet.is_keyframe:
            origin = origin + start - latest_end
            start = latest_end
        end = start + (packet.duration * time_base if packet.duration else default_duration)
        latest_end = max(latest_end, end)
        yield packet, round(start, 3), round(end, 3)
