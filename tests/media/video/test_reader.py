import socket
import struct
import wave
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.arrays import get_segment_centers
from cvr_llm.errors import MediaError
from cvr_llm.media import validation
from cvr_llm.media.video.reader import VideoReader, read_video
from tests.media.image.synthetic import HLG_RED


def make_numbered_frame(number):
    """Encode `number` in binary as ten black or white bars, which survive compression."""
    bars = ((number >> np.arange(10)) & 1) * 255
    return np.broadcast_to(bars.repeat(16)[:, None], (32, 160, 3)).astype(np.uint8)


def read_frame_numbers(frames):
    return [int((np.asarray(frame)[16, 8::16, 0] > 127) @ (1 << np.arange(10))) for frame in frames]


def write_numbered_video(
    path, frame_count, codec="libx264", *, gop=12, options=None, aspect=None, times=None
):
    with av.open(path, "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=25, width=160, height=32)
        stream.codec_context.gop_size = gop
        stream.codec_context.options = {"sc_threshold": "0"} if codec == "libx264" else {}
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for number in range(frame_count):
            frame = av.VideoFrame.from_ndarray(make_numbered_frame(number))
            frame.pts = times[number] if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def overwrite_bytes(path, marker, offset, value):
    data = bytearray(path.read_bytes())
    start = data.index(marker) + offset
    data[start : start + len(value)] = value
    path.write_bytes(data)


@pytest.fixture
def decoded_timestamps(monkeypatch):
    """A list that collects the timestamp of every decoded frame."""
    timestamps, original = [], VideoReader.decode_frames

    def decode_and_collect(self):
        for frame in original(self):
            timestamps.append(frame.pts)
            yield frame

    monkeypatch.setattr(VideoReader, "decode_frames", decode_and_collect)
    return timestamps


@given(st.integers(0, 10**6), st.integers(1, 64))
def test_segment_centers_are_distinct_and_central(frame_count, count):
    indices = get_segment_centers(frame_count, count)
    assert len(set(indices)) == len(indices) == min(frame_count, count)
    for segment, index in enumerate(indices):
        assert index <= (segment + 0.5) * frame_count / len(indices) < index + 1


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.h264", "libx264"),
        ("a.flv", "flv"),
        ("a.webm", "libvpx"),
        ("a.avi", "mpeg4"),
        ("a.mpg", "mpeg2video"),
        ("a.wmv", "wmv2"),
    ],
)
def test_frames_are_segment_centers(tmp_path, name, codec):
    frames = read_video(write_numbered_video(tmp_path / name, 200, codec), 8)
    assert read_frame_numbers(frames) == get_segment_centers(200, 8)
    assert {frame.mode for frame in frames} == {"RGB"}


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_long_video_is_sampled_by_seeking(tmp_path, decoded_timestamps, name):
    assert read_frame_numbers(
        read_video(write_numbered_video(tmp_path / name, 999), 4)
    ) == get_segment_centers(999, 4)
    assert len(decoded_timestamps) < 100


def test_no_frame_is_decoded_twice_in_long_gop(tmp_path, decoded_timestamps):
    assert len(read_video(write_numbered_video(tmp_path / "a.mp4", 100, gop=250), 8)) == 8
    assert len(decoded_timestamps) == len(set(decoded_timestamps))


@pytest.mark.parametrize("frame_count", [1, 2, 5, 8, 9])
def test_short_video_has_no_duplicate_frames(tmp_path, frame_count):
    assert read_frame_numbers(
        read_video(write_numbered_video(tmp_path / "a.mp4", frame_count), 8)
    ) == get_segment_centers(frame_count, 8)


def test_live_recording_without_duration(tmp_path):
    path = write_numbered_video(tmp_path / "a.webm", 100, "libvpx", options={"live": "1"})
    assert read_frame_numbers(read_video(path, 8)) == get_segment_centers(100, 8)


def test_variable_frame_rate_is_sampled_by_time(tmp_path):
    path = write_numbered_video(tmp_path / "a.mkv", 60, times=[*range(50), *range(50, 100, 5)])
    assert read_frame_numbers(read_video(path, 2)) == pytest.approx([25, 55], abs=1)


@pytest.mark.parametrize("declared_frame_count", [41, 4000])
def test_wrong_frame_count_in_header_is_ignored(tmp_path, declared_frame_count):
    path = write_numbered_video(tmp_path / "a.avi", 40, "mpeg4")
    overwrite_bytes(path, b"strh", 40, struct.pack("<I", declared_frame_count))
    assert read_frame_numbers(read_video(path, 8)) == get_segment_centers(40, 8)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mov", {}),
        ("a.mkv", {}),
        ("a.avi", {}),
        ("a.wmv", {}),
    ],
)
def test_truncated_video_raises(tmp_path, name, options):
    path = write_numbered_video(tmp_path / name, 100, "mpeg4", gop=50, options=options)
    assert len(read_video(path, 8)) == 8
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(MediaError, match="cut short"):
        read_video(path, 8)


@given(st.sampled_from(["a.mp4", "a.mkv", "a.avi", "a.flv"]), st.floats(0.25, 0.98))
def test_truncation_at_any_offset_raises(tmp_path_factory, name, kept_fraction):
    path = write_numbered_video(tmp_path_factory.getbasetemp() / name, 20)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    with pytest.raises(MediaError, match="cut short"):
        read_video(path, 8)


def test_zero_filled_tail_raises(tmp_path):
    path = write_numbered_video(tmp_path / "a.mp4", 100, options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[:-1000] + bytes(1000))
    with pytest.raises(MediaError, match="cut short"):
        read_video(path, 8)


def test_trailing_vendor_data_is_not_truncation(tmp_path):
    path = write_numbered_video(tmp_path / "a.mp4", 8)
    path.write_bytes(path.read_bytes() + b"trailing vendor data")
    assert read_frame_numbers(read_video(path, 8)) == list(range(8))


def test_interrupted_live_recording_is_sampled(tmp_path):
    path = write_numbered_video(tmp_path / "a.mkv", 400, "mpeg4", options={"live": "1"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    steps = np.diff(read_frame_numbers(read_video(path, 8)))
    assert len(steps) == 7
    assert 15 < steps.min() <= steps.max() <= steps.min() + 2


def test_hdr_video_is_tone_mapped(tmp_path):
    with av.open(path := tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("libx264", rate=25, width=32, height=32)
        stream.codec_context.color_trc, stream.codec_context.color_primaries = 18, 9
        frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), HLG_RED, np.uint8))
        container.mux([*stream.encode(frame), *stream.encode()])
    assert read_video(path, 1)[0].getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=30)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),  # A phone held upright
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_display_matrix_is_applied(tmp_path, matrix, expected):
    path = write_numbered_video(tmp_path / "a.mp4", 3)
    a, b, c, d = (value << 16 for value in matrix)
    overwrite_bytes(path, b"tkhd", 44, struct.pack(">5i", a, b, 0, c, d))
    [frame] = read_video(path, 1)
    assert np.array_equal(np.asarray(frame) > 127, expected(make_numbered_frame(1)) > 127)


def test_non_utf_8_tag_is_ignored(tmp_path):
    overwrite_bytes(path := write_numbered_video(tmp_path / "a.avi", 8), b"Lavf", 0, b"\xe9\xff")
    assert read_frame_numbers(read_video(path, 8)) == list(range(8))


def test_pixel_aspect_ratio_is_applied(tmp_path):
    [frame] = read_video(write_numbered_video(tmp_path / "a.mp4", 3, aspect=Fraction(3, 2)), 1)
    assert frame.size == (240, 32)


def test_pixel_limit_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "MAX_PIXELS", 1000)
    with pytest.raises(MediaError, match="scale it down"):
        read_video(write_numbered_video(tmp_path / "a.mp4", 3), 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile private.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nprivate.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_playlist_cannot_open_another_file(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    write_numbered_video(tmp_path / "private.ts", 25)
    (path := tmp_path / name).write_text(text)
    with av.open(path) as unguarded:
        assert next(unguarded.decode(video=0))
    with pytest.raises(MediaError):
        read_video(path, 1)


def test_playlist_cannot_open_connection(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        path = tmp_path / "list.m3u8"
        path.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n")
        with pytest.raises(MediaError):
            read_video(path, 1)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_audio_only_file_raises(tmp_path):
    with wave.open(str(path := tmp_path / "a.avi"), "wb") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(8000))
    with pytest.raises(MediaError, match="no video track"):
        read_video(path, 8)


@pytest.mark.parametrize("content", [None, b"", b"not a video"])
def test_unreadable_file_error_omits_path(tmp_path, content):
    path = tmp_path / "secret.mp4"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(MediaError) as raised:
        read_video(path, 8)
    assert "secret" not in str(raised.value)


@given(st.sampled_from(["a.mp4", "a.mkv", "a.avi"]), st.integers(0, 999), st.binary(max_size=8))
def test_corrupt_file_returns_frames_or_raises_media_error(tmp_path_factory, name, permille, noise):
    path = write_numbered_video(tmp_path_factory.getbasetemp() / name, 20, "mpeg4")
    overwrite_bytes(path, b"", path.stat().st_size * permille // 1000, noise)
    with suppress(MediaError):
        assert 1 <= len(read_video(path, 4)) <= 4
