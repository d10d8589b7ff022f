"""An indexed result belongs to content, whatever happens to a path during the run."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from cvr_llm.errors import MediaError
from cvr_llm.indexing.crops import CropIndexer
from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.indexing.timeline import add_files_with_timelines
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.storage import file_hashes
from tests.helpers import CLIP, write_solid_image
from tests.media.image.test_formats import PIXELS, encode_dng
from tests.media.video.synthetic import write_scene_video

INDEX = FileIndex(CLIP, False, FrameSampler())


def write_media(path, scene):
    if path.suffix == ".mp4":
        return write_scene_video(path, [(scene, 1)])
    return write_solid_image(path, seed=scene)


@pytest.mark.parametrize("suffix", [".png", ".mp4"])
@pytest.mark.parametrize("changed_index", [0, 1])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_changed_duplicate_fails_alone(tmp_path, monkeypatch, suffix, changed_index, is_deleted):
    paths = [tmp_path / f"{name}{suffix}" for name in "ab"]
    shutil.copy(write_media(paths[0], 0), paths[1])
    expected_hash, hash_files = file_hashes.hash_file(paths[0]), file_hashes.hash_files

    def change_after_hashing(requested_paths):
        hashes = hash_files(requested_paths)
        if requested_paths:
            monkeypatch.setattr(file_hashes, "hash_files", hash_files)
            paths[changed_index].unlink()
            if not is_deleted:
                write_media(paths[changed_index], 1)
        return hashes

    monkeypatch.setattr(file_hashes, "hash_files", change_after_hashing)
    outcomes = add_files_with_timelines(INDEX, list(map(str, paths)), None, lambda *_: None)
    assert isinstance(outcomes[changed_index], MediaError)
    assert outcomes[1 - changed_index] == expected_hash


def test_crop_features_survive_changed_duplicate(tmp_path):
    paths = [write_solid_image(tmp_path / name) for name in ("a.png", "b.png")]
    files = list(zip(paths, INDEX.add_files(paths), strict=True))
    write_solid_image(Path(paths[1]), "blue")
    features, _ = CropIndexer(INDEX, use_detector=False).get_features(files)
    assert not isinstance(features, MediaError)


@pytest.mark.parametrize(("orientation", "is_reused"), [(1, True), (6, True), (5, False)])
def test_only_mirrored_raw_is_encoded_again(tmp_path, orientation, is_reused):
    (path := tmp_path / "a.dng").write_bytes(encode_dng(PIXELS, orientation))
    content_hash, released_embedding = file_hashes.hash_file(path), np.eye(1, 512, dtype=np.float32)
    INDEX.clip.save_embeddings({f"{content_hash} v1 1": released_embedding})
    (embedding,) = INDEX.embed_files([(str(path), content_hash)])
    assert np.array_equal(embedding, released_embedding) == is_reused
