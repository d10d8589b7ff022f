"""`cvr cache --forget` erases all that came from the files, or fails."""

import resource
import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import rawpy

from cvr_llm.indexing.crops import CropIndexer
from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.storage import cache, embedding_store, file_hashes
from cvr_llm.storage.key_value import transcripts
from tests.documents.generators import show_text, write_pdf
from tests.helpers import (
    CLIP,
    REMOTE_MODEL_FLAGS,
    get_executable_path,
    write_solid_image,
    write_text_image,
)
from tests.media.image.test_formats import PIXELS, encode_dng


@pytest.fixture
def indexed(tmp_path):
    """Two directories, each with one file whose text and embedding are cached."""
    files = {}
    for name, colour, text in [("private", "red", "Quillon"), ("public", "blue", "Marlowe")]:
        path = write_solid_image(tmp_path / name / "scan.png", colour)
        content_hash = file_hashes.hash_file(path)
        transcripts.save_value("ocr", content_hash, text)
        embedding_store.save_embeddings("encoder", {f"{content_hash} v1": np.eye(1, 4)})
        files[name] = tmp_path / name
    return SimpleNamespace(**files)


def is_cached(home, text):
    return any(text.encode() in path.read_bytes() for path in home.glob("cache/*.sqlite*"))


def edit_file(directory):
    file_hashes.hash_file(write_solid_image(directory / "scan.png", "green"))
    return directory


def rename_directory(directory):
    return directory.rename(directory.with_name("renamed"))


def delete_directory(directory):
    shutil.rmtree(directory)
    return directory


def link_directory(directory):
    link = directory.with_name("link")
    link.symlink_to(directory)
    return link


@pytest.mark.parametrize("change", [edit_file, rename_directory, delete_directory, link_directory])
def test_forget_after_change(indexed, home, cvr, change):
    result = cvr("cache", "--forget", change(indexed.private))
    assert "Forgot 1 file " in result.out
    assert not is_cached(home, "Quillon")
    assert is_cached(home, "Marlowe")
    assert embedding_store.get_usage()[0] == 1


def test_forget_after_rename_and_edit(indexed, home, cvr):
    cvr("cache", "--forget", edit_file(rename_directory(indexed.private)))
    assert not is_cached(home, "Quillon")


def test_forget_erases_text_despite_copy_elsewhere(indexed, home, cvr):
    file_hashes.hash_file(shutil.copy(indexed.private / "scan.png", indexed.public / "copy.png"))
    cvr("cache", "--forget", indexed.private)
    assert not is_cached(home, "Quillon")


def test_forget_root_after_edit(indexed, home, cvr):
    edit_file(indexed.private)
    cvr("cache", "--forget", "/")
    assert not is_cached(home, "Quillon")
    assert embedding_store.get_usage()[0] == 0


def test_forget_erases_text_that_ask_read(tmp_path, home, cvr, endpoint):
    receipt = write_text_image(tmp_path / "receipt.png", ["Quillon Bakery", "Total 4.50"])
    endpoint.script = lambda text: "Quillon Bakery"
    cvr("ask", receipt, "-q", "What is the name on the receipt?", *REMOTE_MODEL_FLAGS)
    assert is_cached(home, "Quillon")
    cvr("cache", "--forget", receipt)
    assert not is_cached(home, "Quillon")


def test_forget_erases_text_and_embeddings_of_extraction(tmp_path, home, cvr):
    receipt = write_pdf(tmp_path / "receipt.pdf", [show_text(["Quillon Bakery", "Total 4.50"])])
    cvr("extract", receipt, "--field", "total:number")
    assert is_cached(home, "Quillon Bakery Total")
    cvr("cache", "--forget", receipt)
    assert cache.get_usage()[0] == 0
    assert not is_cached(home, "Quillon")


def test_forget_keeps_entries_derived_only_from_other_files(indexed, cvr):
    private, public = (file_hashes.hash_file(path / "scan.png") for path in vars(indexed).values())
    sources = {"private": [private], "public": [public], "both": [private, public], "none": []}
    for key, hashes in sources.items():
        cache.get_or_compute(key, lambda: "reply", hashes)
    cvr("cache", "--forget", indexed.private)
    assert list(cache.get_many(list(sources))) == ["public"]


def test_forget_keeps_detections_of_other_files(indexed, cvr, monkeypatch):
    index = FileIndex(CLIP, False, FrameSampler())
    crop_indexer = CropIndexer(index, use_detector=True)
    paths = [str(indexed.private / "scan.png"), str(indexed.public / "scan.png")]
    private, public = zip(paths, index.add_files(paths), strict=True)
    _, expected = crop_indexer.get_features([private, public])
    cvr("cache", "--forget", indexed.private)
    assert cache.list_sources() == {public[1]}
    monkeypatch.delattr(FrameSampler, "load_frames")
    (features,) = crop_indexer.get_features([public])
    assert features.presence_logits == expected.presence_logits != {}


def test_forget_decodes_no_other_raw_file(indexed, cvr, monkeypatch):
    class HeaderOnlyRawPy(rawpy.RawPy):
        def unpack(self):
            pytest.fail("The sensor data was decoded.")

    index = FileIndex(CLIP, False, FrameSampler())
    path = indexed.public / "mirrored.dng"
    path.write_bytes(encode_dng(PIXELS, 5))
    expected = index.add_files([str(path)])
    cvr("cache", "--forget", indexed.private)
    monkeypatch.setattr(rawpy, "RawPy", HeaderOnlyRawPy)
    monkeypatch.delattr(FrameSampler, "load_frames")
    assert index.add_files([str(path)]) == expected


def test_forget_fails_on_full_disk(indexed, home, cvr):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))

    command = [get_executable_path("cvr"), "cache", "--forget", indexed.private]
    result = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Forgot" not in result.stdout
    assert "Forgot 1 file " in cvr("cache", "--forget", indexed.private).out
    assert not is_cached(home, "Quillon")


def test_stores_are_private(home, tmp_path, cvr):
    existing = home / "cache" / "transcripts-1.sqlite"
    with closing(sqlite3.connect(existing)) as connection:
        connection.execute("CREATE TABLE other (value)")
    existing.chmod(0o644)
    cvr("cache")
    paths = [home / "cache", home / "data", *home.glob("cache/*.sqlite*")]
    assert [path.name for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
