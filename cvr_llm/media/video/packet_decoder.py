"""Sequential video decoding in which the caller may skip packets.

A lookahead decoder reads the same packets ahead of the main one. Neither seeks, so they agree on
every frame's time even if the container's index or timestamps are wrong.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice, pairwise
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from cvr_llm import cancellation
from cvr_llm.errors import MediaError
from cvr_llm.media.video.gop import GroupOfPictures, read_gops
from cvr_llm.media.video.reader import NO_FRAMES_MESSAGE, VideoReader, open_video
from cvr_llm.media.video.thumbnail import THUMBNAIL_SIZE, Thumbnail

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream

TICKS_PER_SECOND = 1000  # of the timestamps that `PacketDecoder` assigns

_MAX_SKIPPABLE_FRAME_SECONDS = 0.125


class PacketDecoder:
    """Decodes the packets that it is given, of the video that `reader` demuxes."""

    def __init__(self, reader: VideoReader) -> None:
        from av.video.reformatter import VideoReformatter

        self.reader = reader
        self._codec = reader.stream.codec_context
        self._packets = reader.read_packets()
        self._scaler = VideoReformatter()
        self._needs_flush = False

    def read_packets(self, gop: GroupOfPictures) -> Iterator[Packet[VideoStream]]:
        """Yield the packets of `gop`, with its times as their timestamps.

        The caller must exhaust this iterator for every group, in order.
        """
        packets = islice(self._packets, len(gop.times))
        for packet, time, duration in zip(packets, gop.times, gop.durations, strict=False):
            packet.pts = round(time * TICKS_PER_SECOND)
            packet.duration = round(duration * TICKS_PER_SECOND)
            yield packet

    def decode_packet(self, packet: Packet[VideoStream]) -> list[VideoFrame]:
        """Return the frames that `packet` completes. Short non-reference frames are skipped."""
        cancellation.raise_if_cancelled()
        is_short = (packet.duration or 0) < _MAX_SKIPPABLE_FRAME_SECONDS * TICKS_PER_SECOND
        self._codec.skip_frame = "NONREF" if is_short else "DEFAULT"
        self._needs_flush = True
        return self._try_decode(packet)

    def flush_frames(self) -> list[VideoFrame]:
        """Return the frames that the codec has buffered. The next packet must be a keyframe."""
        if not self._needs_flush:
            return []
        frames = self._try_decode(None)
        self._needs_flush = False
        self._codec.flush_buffers()
        return frames

    def make_thumbnail(self, frame: VideoFrame) -> Thumbnail:
        """Reduce a `frame` from `decode_packet` or `flush_frames` to a thumbnail."""
        scaled = self._scaler.reformat(
            frame, *THUMBNAIL_SIZE, "rgb24", interpolation="AREA", threads=1
        )
        pixels = np.divide(scaled.to_ndarray().reshape(-1, 3), 255, dtype=np.float32)
        return Thumbnail(get_frame_time(frame), pixels, partial(self.reader.to_image, frame))

    def decode_keyframe(self, packet: Packet[VideoStream], time: float) -> Thumbnail | None:
        """Return a thumbnail of `packet` at `time`, or None if it cannot be decoded by itself."""
        packet.pts = round(time * TICKS_PER_SECOND)
        frames = self.decode_packet(packet) + self.flush_frames() if packet.is_keyframe else []
        return self.make_thumbnail(frames[0]) if frames and not frames[0].is_corrupt else None

    def _try_decode(self, packet: Packet[VideoStream] | None) -> list[VideoFrame]:
        import av

        with suppress(av.FFmpegError):  # Skip a corrupt packet, as video players do.
            return self._codec.decode(packet)
        return []


def get_frame_time(frame: VideoFrame) -> float:
    """Return the presentation time, in seconds, of a frame from a `PacketDecoder`."""
    return max(0, frame.pts or 0) / TICKS_PER_SECOND


@contextmanager
def open_decoders(path: Path) -> Iterator[tuple[PacketDecoder, PacketDecoder]]:
    """Open the video at `path` twice, and yield the main decoder and the lookahead decoder."""
    with open_video(path) as reader, open_video(path) as lookahead_reader:
        reader.stream.codec_context.thread_type = "AUTO"
        yield PacketDecoder(reader), PacketDecoder(lookahead_reader)


def read_frames_at(path: Path, times: Sequence[float]) -> Iterator[tuple[float, Image.Image]]:
    """Yield each of `times` (seconds) in ascending order, with the last frame decoded up to it.

    Raises:
        MediaError: The video cannot be decoded.
    """
    pending_times = deque(sorted(times))
    previous_frame = None
    with open_decoders(path) as (decoder, lookahead):
        for frame in _decode_required_gops(pending_times, decoder, lookahead):
            while pending_times and pending_times[0] < get_frame_time(frame):
                yield pending_times.popleft(), decoder.reader.to_image(previous_frame or frame)
            if not pending_times:
                return
            previous_frame = frame
        if previous_frame is None:
            raise MediaError(NO_FRAMES_MESSAGE)
        for time in pending_times:
            yield time, decoder.reader.to_image(previous_frame)


def _decode_required_gops(
    pending_times: deque[float], decoder: PacketDecoder, lookahead: PacketDecoder
) -> Iterator[VideoFrame]:
    """Decode only what leads up to `pending_times[0]`, which the caller pops as it iterates."""
    for gop, next_gop in pairwise(chain(read_gops(lookahead.reader), [None])):
        assert gop
        required_until = inf if next_gop is None else gop.end
        # With periodic intra refresh, a "keyframe" depends on the group that precedes it.
        if (
            next_gop
            and pending_times[0] < next_gop.end
            and not lookahead.decode_keyframe(next_gop.first_packet, gop.end)
        ):
            required_until = next_gop.end
        for packet in decoder.read_packets(gop):
            is_required = pending_times[0] < required_until
            yield from decoder.decode_packet(packet) if is_required else decoder.flush_frames()
    yield from decoder.flush_frames()
