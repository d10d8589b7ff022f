import os
from pathlib import Path

import pytest
from PIL import Image

from cvr_llm.errors import MediaError
from cvr_llm.media import frame_sampler
from cvr_llm.media.discovery import find_media
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.media.image.reader import read_image
from cvr_llm.servers.thumbnails import ThumbnailKey, render_thumbnails
from cvr_llm.storage import image_references


def write_fade_animation(path):
    first, *rest = (Image.new("RGB", (32, 32), (gray,) * 3) for gray in range(0, 200, 20))
    first.save(path, save_all=True, append_images=rest, duration=100)
    return path


def approx_gray_levels(images):
    return pytest.approx([image.getpixel((9, 9))[0] for image in images], abs=4)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.avif"])
def test_animation_frames_are_sampled_evenly(tmp_path, name):
    path = write_fade_animation(tmp_path / name)
    assert approx_gray_levels(FrameSampler(video_frames=5).load_frames(path)) == [
        20,
        60,
        100,
        140,
        180,
    ]
    assert approx_gray_levels([read_image(path)]) == [100]
    with pytest.raises(MediaError):
        read_image(path.read_bytes()[:-30])


def test_cache_key_has_frame_count_only_for_multi_frame_suffixes(tmp_path):
    two_frame_sampler, four_frame_sampler = (
        FrameSampler(video_frames=2),
        FrameSampler(video_frames=4),
    )
    for name in "a.gif", "a.PDF", "a.mp4", "directory":
        assert two_frame_sampler.get_cache_key(Path(name)) != four_frame_sampler.get_cache_key(
            Path(name)
        )
    misnamed = write_fade_animation(tmp_path / "a.gif").rename(tmp_path / "a.jpg")
    assert two_frame_sampler.get_cache_key(misnamed) == four_frame_sampler.get_cache_key(misnamed)
    assert two_frame_sampler.load_frames(misnamed) == four_frame_sampler.load_frames(misnamed)


@pytest.mark.parametrize("name", ["a.jpg", "a.mp4", "a.ply"])
def test_media_version_changes_cache_key(monkeypatch, name):
    previous_key = FrameSampler().get_cache_key(Path(name))
    monkeypatch.setattr(frame_sampler, "VERSION", "next")
    assert FrameSampler().get_cache_key(Path(name)) != previous_key


def test_media_version_changes_image_key_but_not_reference(tmp_path, monkeypatch):
    reference = image_references.create_reference(path := write_fade_animation(tmp_path / "a.gif"))
    previous_key = image_references.get_lazy_image(reference).key
    monkeypatch.setattr(image_references, "VERSION", "next")
    assert image_references.get_lazy_image(reference).key != previous_key
    assert image_references.create_reference(path) == reference


def test_lazy_image_rejects_file_modified_after_hashing(tmp_path, monkeypatch):
    lazy_image = image_references.get_lazy_image(
        image_references.create_reference(path := write_fade_animation(tmp_path / "a.gif"))
    )

    def edit_then_read(source, **options):
        Image.new("RGB", (32, 32), "white").save(path)
        return read_image(source, **options)

    monkeypatch.setattr(image_references, "read_image", edit_then_read)
    assert approx_gray_levels([lazy_image.load()]) == [100]
    with pytest.raises(MediaError, match="changed while"):
        lazy_image.load()


def test_pdf_and_raw_files_are_not_video_frames(tmp_path):
    files = [tmp_path / "a.dng", tmp_path / "b.pdf"]
    for file in files:
        file.touch()
    assert list(map(Path, find_media([str(tmp_path)], frame_directories=True))) == files


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="This system has no named pipes.")
@pytest.mark.parametrize("name", ["p.jpg", "p.pdf", "p.mp4", "p.ply", "p.npy"])
def test_named_pipe_raises_without_blocking(tmp_path, name):
    os.mkfifo(path := tmp_path / name)
    with pytest.raises(MediaError, match="not a regular file"):
        FrameSampler().load_frames(path)
    assert render_thumbnails({ThumbnailKey(str(path)): 32}) == {}
