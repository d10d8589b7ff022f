import numpy as np
import pytest

from cvr_llm.errors import MediaError
from cvr_llm.indexing.shots import segment_video
from cvr_llm.media.video.packet_decoder import PacketDecoder, read_frames_at
from cvr_llm.media.video.thumbnail_sampler import ThumbnailSampler
from tests.media.video.synthetic import (
    FRAME_RATE,
    encode_video,
    get_scene_index,
    make_texture,
    write_scene_video,
)

FORMATS = [
    ("a.mp4", "libx264"),
    ("a.mkv", "libx265"),
    ("a.ts", "libx264"),
    ("a.h264", "libx264"),
    ("a.flv", "flv"),
    ("a.webm", "libvpx"),
    ("a.avi", "mpeg4"),
    ("a.avi", "mjpeg"),
    ("a.mpg", "mpeg2video"),
    ("a.wmv", "wmv2"),
]


@pytest.fixture
def decoded_frames(monkeypatch):
    """A list that collects every frame that a `PacketDecoder` decodes."""
    collected, original = [], PacketDecoder._try_decode

    def decode_and_collect(*arguments):
        frames = original(*arguments)
        collected.extend(frames)
        return frames

    monkeypatch.setattr(PacketDecoder, "_try_decode", decode_and_collect)
    return collected


def detect_shots(path):
    """Return the start time and the scene index of each shot."""
    starts, scenes = [], []
    for segment, thumbnail in segment_video(ThumbnailSampler(path)):
        if segment.starts_shot:
            starts.append(segment.start)
            scenes.append(get_scene_index(thumbnail.load_image()))
    return starts, scenes


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_cuts_and_frame_lookup_in_every_format(tmp_path, name, codec):
    path = write_scene_video(tmp_path / name, [(0, 3.2), (1, 2.2), (2, 4.6)], codec)
    assert detect_shots(path) == (pytest.approx([0, 3.2, 5.4], abs=0.6), [0, 1, 2])
    frames = read_frames_at(path, [9.9, 0, 2.8, 3.6, 6])
    assert [get_scene_index(image) for _, image in frames] == [0, 0, 1, 2, 2]
    sampler = ThumbnailSampler(path)
    list(sampler)
    assert sampler.duration == pytest.approx(10, abs=0.15)


@pytest.mark.parametrize("speed", [0, 1])
@pytest.mark.parametrize("gop", [1, 12, 50, 250, 10_000])
def test_short_shot_between_keyframes_is_detected(tmp_path, gop, speed):
    path = write_scene_video(
        tmp_path / "a.mp4", [(0, 12.4), (1, 1.2), (0, 8)], gop=gop, speed=speed
    )
    assert detect_shots(path) == (pytest.approx([0, 12.4, 13.6], abs=0.45), [0, 1, 0])


@pytest.mark.parametrize(
    ("gop", "speed", "max_fraction"), [(250, 0, 0.2), (50, 1, 0.1), (1, 1, 0.2)]
)
def test_static_video_is_mostly_skipped(tmp_path, decoded_frames, gop, speed, max_fraction):
    path = write_scene_video(tmp_path / "a.mp4", [(0, 60)], gop=gop, speed=speed)
    assert detect_shots(path) == ([0], [0])
    assert len(decoded_frames) < max_fraction * 60 * FRAME_RATE


def test_still_video_is_one_segment(tmp_path):
    assert (
        len(
            list(
                segment_video(
                    ThumbnailSampler(write_scene_video(tmp_path / "a.mp4", [(0, 30)], speed=0))
                )
            )
        )
        == 1
    )


def test_read_frames_at_decodes_one_gop(tmp_path, decoded_frames):
    path = write_scene_video(tmp_path / "a.mp4", [(0, 20), (1, 2), (0, 20)], gop=25)
    assert [get_scene_index(image) for _, image in read_frames_at(path, [21.5])] == [1]
    assert len(decoded_frames) <= 25


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_times_are_relative_to_file_start(tmp_path, name):
    path = write_scene_video(tmp_path / name, [(0, 3), (1, 3)], delay=500)
    assert detect_shots(path) == (pytest.approx([0, 3], abs=0.4), [0, 1])


def test_variable_frame_duration(tmp_path):
    def is_kept(time):  # As a screen recorder does, while nothing moves.
        return not 2.04 < time < 30

    path = write_scene_video(
        tmp_path / "a.mp4", [(0, 2.04), (1, 27.96), (2, 2)], keep=is_kept, gop=250
    )
    assert detect_shots(path) == (pytest.approx([0, 2.04, 30], abs=0.3), [0, 1, 2])
    assert [get_scene_index(image) for _, image in read_frames_at(path, [20])] == [1]


def test_timestamp_discontinuity(tmp_path):
    halves = [write_scene_video(tmp_path / f"{n}.ts", [(n, 4)]).read_bytes() for n in range(2)]
    (tmp_path / "both.ts").write_bytes(b"".join(halves))
    assert detect_shots(tmp_path / "both.ts") == (pytest.approx([0, 4], abs=0.3), [0, 1])


def test_periodic_intra_refresh(tmp_path):
    path = write_scene_video(tmp_path / "a.ts", [(0, 4.2), (1, 3)], x264="intra-refresh=1")
    assert detect_shots(path) == (pytest.approx([0, 4.2], abs=0.15), [0, 1])
    assert [get_scene_index(image) for _, image in read_frames_at(path, [3, 4.5])] == [0, 1]


def test_single_frame_video_is_one_shot(tmp_path):
    assert detect_shots(write_scene_video(tmp_path / "a.mp4", [(1, 1 / FRAME_RATE)])) == ([0], [1])


def test_rotation_is_applied(tmp_path):
    path = write_scene_video(tmp_path / "a.mp4", [(0, 5)], rotation=90)
    assert {thumbnail.load_image().size for thumbnail in ThumbnailSampler(path)} == {(96, 128)}
    assert [image.size for _, image in read_frames_at(path, [2])] == [(96, 128)]


def test_corrupt_packets_are_skipped(tmp_path):
    path = write_scene_video(tmp_path / "a.ts", [(0, 6), (1, 3)])
    data = bytearray(path.read_bytes())
    data[len(data) // 4 : len(data) // 3] = np.random.default_rng(0).bytes(len(data) // 12)
    path.write_bytes(data)
    starts, scenes = detect_shots(path)
    assert (starts[-1], scenes[-1]) == (pytest.approx(6, abs=0.4), 1)


@pytest.mark.parametrize("padding", [b"", b"\0"])
def test_truncated_video_raises(tmp_path, padding):
    path = write_scene_video(tmp_path / "a.mp4", [(0, 8)], options={"movflags": "faststart"})
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + padding * (len(data) - len(data) // 2))
    with pytest.raises(MediaError, match="cut short"):
        list(ThumbnailSampler(path))


def write_inset_video(path, scenes, *, corner, gop, background_speed=0):
    """Write `scenes` in a tenth of the frame, over a gray background with fine detail."""
    background = np.random.default_rng(0).integers(90, 160, (96, 128, 1), np.uint8).repeat(3, 2)
    top, left = corner
    frames = []
    for scene, seconds in scenes:
        inset = make_texture(scene)[:30, :40] // 3 + 80
        for _ in range(round(seconds * FRAME_RATE)):
            frame = np.roll(background, background_speed * len(frames), axis=1)
            frame[top : top + 30, left : left + 40] = inset
            frames.append(frame)
    return encode_video(path, frames, gop=gop)


@pytest.mark.parametrize("background_speed", [0, 1])
@pytest.mark.parametrize("corner", [(0, 0), (33, 45), (66, 88)])
@pytest.mark.parametrize("gop", [50, 75, 250])
def test_cut_inside_inset_is_detected(tmp_path, gop, corner, background_speed):
    scenes = [(0, 3), (1, 3), (0, 3), (2, 3)]
    path = write_inset_video(
        tmp_path / "a.mp4", scenes, corner=corner, gop=gop, background_speed=background_speed
    )
    assert detect_shots(path) == (pytest.approx([0, 3, 6, 9], abs=0.45), [0, 1, 0, 2])
