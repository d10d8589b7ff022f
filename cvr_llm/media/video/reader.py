"""Reading of video files through PyAV, and uniform sampling of their frames.

The duration is measured from the packets, because headers often omit or misstate it.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from cvr_llm import config
from cvr_llm.arrays import get_segment_centers
from cvr_llm.errors import MediaError, summarize_error
from cvr_llm.media.color import HDR_TRANSFERS, downscale_image, tone_map_to_srgb
from cvr_llm.media.validation import MAX_PIXELS, check_pixel_count, require_regular_file
from cvr_llm.media.video.truncation import is_truncated

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".ogv", ".mxf", ".dv", ".y4m"}
    | {".h264", ".h265", ".hevc", ".mjpeg"}
)

NO_FRAMES_MESSAGE = "No frame of the video can be decoded: copy it again or convert it."
_TRUNCATED_MESSAGE = "The video is cut short (truncated): copy it again, or re-encode what remains."

_SEEK_TO_END_SECONDS = 10**7
_HDR_MIN_SIDE = 1024  # Tone mapping is slow, and no model uses more pixels.


def read_video(path: Path, max_frames: int) -> list[Image.Image]:
    """Return the distinct frames at the centers of `max_frames` equal segments, in upright sRGB.

    Raises:
        MediaError: The file is unreadable, truncated or has no decodable frame.
    """
    images = _sample_by_timestamp(path, max_frames) or _sample_by_index(path, max_frames)
    if not images:
        raise MediaError(NO_FRAMES_MESSAGE)
    return images


@contextmanager
def open_video(path: Path) -> Iterator[VideoReader]:
    """Open a video unless it is truncated. FFmpeg errors within the block become MediaError."""
    import av

    # With a file object and no allowed protocol, a playlist cannot open other files or URLs.
    options = {"protocol_whitelist": "none", "max_pixels": str(MAX_PIXELS)}
    config.check_readable(path)
    try:
        with require_regular_file(path).open("rb") as file:
            if not file.read(1):
                raise MediaError("The file is empty: copy it again.")
            if is_truncated(file):
                raise MediaError(_TRUNCATED_MESSAGE)
            file.seek(0)
            with av.open(file, "r", options=options) as container:
                yield VideoReader(container)
    except MediaError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or summarize_error(error)
        raise MediaError(
            f"The video cannot be read ({reason}): copy it again or convert it to MP4."
        ) from error


class VideoReader:
    """A cursor in a container's main video stream. Timestamps are in the stream's time base."""

    def __init__(self, container: InputContainer) -> None:
        if not container.streams.video:
            raise MediaError("The file has no video track: it may contain only audio.")
        self.container = container
        self.stream = min(container.streams.video, key=_is_cover_art)
        codec = self.stream.codec_context
        if codec is None:
            raise MediaError("The video's codec is not supported: convert it to H.264 MP4.")
        check_pixel_count(codec.width, codec.height)
        codec.options = {"max_pixels": str(MAX_PIXELS)}
        self.ticks_per_second = max(1, round(1 / (self.stream.time_base or 1)))
        self._allows_zero_packets = codec.codec.intra_only  # such as an uncompressed black frame
        self._pixel_aspect_ratio = self.stream.sample_aspect_ratio or 1

    def seek(self, timestamp: int) -> bool:
        """Seek to a keyframe near `timestamp`, and return whether that succeeded."""
        import av

        with suppress(av.FFmpegError, OSError):
            self.container.seek(timestamp, stream=self.stream)
            return True
        return False

    def read_packets(self) -> Iterator[Packet[VideoStream]]:
        """Yield the non-empty packets from the current position."""
        import av

        with suppress(av.InvalidDataError, av.EOFError):  # The end of an interrupted recording.
            yield from (packet for packet in self.container.demux(self.stream) if packet.size)

    def decode_frames(self) -> Iterator[VideoFrame]:
        """Yield the frames from the current position. Corrupt packets are skipped."""
        import av

        for packet in self.read_packets():
            with suppress(av.FFmpegError):
                yield from self.stream.decode(packet)
        with suppress(av.FFmpegError):
            yield from self.stream.decode(None)

    def find_end(self) -> int | None:
        """Return the timestamp at which the last frame ends, or None if packets have none.

        Only the tail of the file is read, if the format supports seeking there.
        """
        for start in (_SEEK_TO_END_SECONDS * self.ticks_per_second, self.stream.start_time or 0):
            self.seek(start)
            ends, packet = [], None
            for packet in self.read_packets():
                if packet.pts is not None:
                    ends.append(packet.pts + (packet.duration or 1))
            # A preallocated, unfinished download has its full size and index, but ends in zeros.
            if packet is not None and not self._allows_zero_packets and not any(bytes(packet)):
                raise MediaError(_TRUNCATED_MESSAGE)
            if ends:
                return max(ends)
        return None

    def find_seek_timestamp(self, target: int, after: int) -> int | None:
        """Return a timestamp for `seek` that lands on a keyframe in (`after`, `target`], if any."""
        timestamp, step = target, self.ticks_per_second
        while timestamp > after and self.seek(timestamp):
            keyframes = (packet.pts for packet in self.read_packets() if packet.is_keyframe)
            keyframe_timestamp = next(keyframes, None)
            if keyframe_timestamp is not None and keyframe_timestamp <= target:
                return timestamp if keyframe_timestamp > after else None
            timestamp -= step  # MPEG streams have no index, so seeks overshoot.
            step *= 2
        return None

    def to_image(self, frame: VideoFrame) -> Image.Image:
        """Convert `frame` to upright sRGB with square pixels. The file may already be closed."""
        width = max(1, round(frame.width * self._pixel_aspect_ratio))
        check_pixel_count(width, frame.height)
        image = frame.to_image(width=width, height=frame.height)
        if frame.color_trc in HDR_TRANSFERS:
            image = tone_map_to_srgb(downscale_image(image, _HDR_MIN_SIDE), frame.color_trc)
        matrix = frame.side_data.get("DISPLAYMATRIX")
        return image if matrix is None else _apply_display_matrix(image, bytes(matrix))


def _is_cover_art(stream: VideoStream) -> bool:
    return stream.disposition.attached_pic in stream.disposition


def _sample_by_timestamp(path: Path, max_frames: int) -> list[Image.Image]:
    """Sample at evenly spaced timestamps. Returns an empty list if those are unreliable."""
    # `lookahead` locates keyframes, so that `reader` seeks only when that saves decoding.
    with open_video(path) as reader, open_video(path) as lookahead:
        end = lookahead.find_end()
        frames = reader.decode_frames()
        frame, next_frame = next(frames, None), next(frames, None)
        if frame is None or frame.pts is None or end is None:
            return []
        start = frame.pts
        images = []
        last_sampled_frame = None
        for offset in get_segment_centers(end - start, max_frames):
            target = start + offset
            decoded_until = (next_frame or frame).pts or start
            seek_timestamp = lookahead.find_seek_timestamp(target, after=decoded_until)
            if seek_timestamp is not None:
                reader.seek(seek_timestamp)
                frames = reader.decode_frames()
                frame, next_frame = next(frames, None), next(frames, None)
            while (
                next_frame is not None and next_frame.pts is not None and next_frame.pts <= target
            ):
                frame, next_frame = next_frame, next(frames, None)
            if frame is None or (next_frame is not None and next_frame.pts is None):
                return []
            if frame is not last_sampled_frame:
                images.append(reader.to_image(frame))
                last_sampled_frame = frame
        # A frame may span several targets, but many duplicates indicate wrong timestamps.
        return images if len(images) > max_frames // 2 else []


def _sample_by_index(path: Path, max_frames: int) -> list[Image.Image]:
    """Sample at evenly spaced frame indices, which decodes the whole video twice."""
    with open_video(path) as reader:
        frame_count = sum(1 for _ in reader.decode_frames())
    indices = set(get_segment_centers(frame_count, max_frames))
    with open_video(path) as reader:
        frames = enumerate(reader.decode_frames())
        return [reader.to_image(frame) for index, frame in frames if index in indices]


def _apply_display_matrix(image: Image.Image, matrix: bytes) -> Image.Image:
    """Apply the right-angle rotations and flips of the map (x, y) -> (ax + cy, bx + dy)."""
    a, b, _, c, d = struct.unpack_from("5i", matrix)
    x_scale, y_scale = a, d
    if abs(b) > abs(a):
        image = image.transpose(Image.Transpose.TRANSPOSE)
        x_scale, y_scale = c, b
    if x_scale < 0:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if y_scale < 0 else image
