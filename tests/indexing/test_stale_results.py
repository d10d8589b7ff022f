"""The index is recomputed for exactly the files whose stored result is out of date."""

import os
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.storage import file_hashes
from tests.helpers import CLIP

INDEX = FileIndex(CLIP, False, FrameSampler())


def is_released_embedding_reused(path, frame_count):
    content_hash, released = file_hashes.hash_file(path), np.eye(1, 512, dtype=np.float32)
    INDEX.clip.save_embeddings({f"{content_hash} v1 {frame_count}": released})
    return np.array_equal(INDEX.embed_files([(str(path), content_hash)])[0], released)


@pytest.mark.parametrize(
    ("options", "is_reused"),
    [({}, True), ({"dpi": (204, 196)}, True), ({"dpi": (204, 98)}, False)],
)
def test_only_fax_with_non_square_pixels_is_encoded_again(tmp_path, options, is_reused):
    Image.new("1", (64, 32)).save(tmp_path / "fax.tif", **options)
    assert is_released_embedding_reused(tmp_path / "fax.tif", 8) == is_reused


@pytest.mark.parametrize(
    ("shape", "encoding", "is_reused"),
    [
        ((32, 32, 3), {}, True),
        ((32, 32), {}, True),
        ((32, 32, 3), {"primaries": 9, "gamma": 1 / 2.2}, False),
        ((32, 32), {"transfer": 8}, False),
    ],
    ids=["srgb", "gray", "wide_gamut", "linear_gray"],
)
def test_only_non_srgb_jpeg_xl_is_encoded_again(tmp_path, shape, encoding, is_reused):
    content = imagecodecs.jpegxl_encode(np.full(shape, 90, np.uint8), **encoding)
    (tmp_path / "a.jxl").write_bytes(content)
    assert is_released_embedding_reused(tmp_path / "a.jxl", 1) == is_reused


def test_windows_detects_edit_that_keeps_size_and_mtime(tmp_path, monkeypatch):
    """On Windows the ctime of `os.stat` is the creation time, and that of `os.fstat` is not."""
    (path := tmp_path / "a.png").write_bytes(b"old")
    status = path.stat()
    change_times = iter([10**9, 2 * 10**9])
    windows_os = SimpleNamespace(**vars(os))
    windows_os.stat = lambda _: status
    windows_os.fstat = lambda _: SimpleNamespace(st_ctime_ns=next(change_times))
    monkeypatch.setattr(file_hashes, "os", windows_os)
    monkeypatch.setattr(file_hashes, "_IS_WINDOWS", True)
    old_hash = file_hashes.hash_file(path)
    path.write_bytes(b"new")
    assert file_hashes.hash_file(path) != old_hash
