"""A photograph is one item, and is sorted together with its companion files."""

import json
from pathlib import Path

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.media.discovery import find_media
from cvr_llm.storage.sorted_directory.sorting import sort_files
from tests.helpers import write_solid_image
from tests.media.video.synthetic import write_scene_video

UUID = "0A1B2C3D-0000-4000-8000-123456789ABC"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classify_paths(cvr, *arguments):
    result = cvr("classify", *arguments, "--labels", "red,blue", "--out", "rows.jsonl")
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    return [row["path"] for row in rows], result.err


def read_tree(directory):
    files = [path for path in Path(directory).glob("*/*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def test_photos_library_yields_only_originals(cvr):
    library = Path("Pictures/Photos Library.photoslibrary")
    original = write_solid_image(library / f"originals/0/{UUID}.jpeg")
    write_scene_video(library / f"originals/0/{UUID}_3.mov", [(0, 1)])
    write_solid_image(library / f"resources/derivatives/0/{UUID}_1_105_c.jpeg", seed=1)
    for path in ("Pictures", library):
        paths, messages = classify_paths(cvr, path)
        assert (paths, "only its originals" in messages) == ([original], True)


def test_live_photo_is_one_item(cvr):
    for name in ("live", "long", "clip"):
        write_solid_image(Path(f"in/{name}.JPG"))
    write_scene_video(Path("in/live.MOV"), [(0, 3)])
    write_scene_video(Path("in/long.MOV"), [(1, 6)])
    write_scene_video(Path("in/clip.mp4"), [(2, 1)])
    paths, messages = classify_paths(cvr, "in")
    assert paths == ["in/clip.JPG", "in/clip.mp4", "in/live.JPG", "in/long.JPG", "in/long.MOV"]
    assert "Live Photo videos grouped with their images: 1" in messages
    assert classify_paths(cvr, "in/live.MOV")[0] == ["in/live.MOV"]


def test_live_photo_metadata_pairs_mp4():
    image = write_solid_image(Path("in/a.jpg"))
    options = {"movflags": "use_metadata_tags"}
    with (
        av.open(write_scene_video(Path("video.mp4"), [(0, 5)])) as source,
        av.open("in/a.mp4", "w", options=options) as target,
    ):
        target.metadata["com.apple.quicktime.content.identifier"] = UUID
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    assert list(find_media(["in"])) == [image]


@given(st.binary(max_size=40), st.sampled_from([b"", b"\0\0\0\x10moovmvhd", b"\0\0\0\1mdat"]))
def test_malformed_video_is_not_skipped(tmp_path_factory, content, prefix):
    directory = tmp_path_factory.mktemp("in")
    (directory / "a.jpg").touch()
    (directory / "a.mov").write_bytes(prefix + content)
    assert len(list(find_media([str(directory)]))) == 2


@pytest.mark.parametrize("flags", [(), ("--link",)])
def test_companions_follow_their_image(cvr, flags):
    for number, directory in enumerate([Path("in/a"), Path("in/b")]):
        write_solid_image(directory / "IMG_1.JPG", seed=number)
        write_scene_video(directory / "IMG_1.MOV", [(number + 1, 1)])
        for name in ("IMG_1.AAE", "IMG_O1.AAE", "IMG_1.JPG.xmp"):
            (directory / name).write_text(f"{directory} {name}")
    for label in ("red", "red", "crimson"):
        cvr("classify", ".", "--labels", f"{label},blue", "--sort-into", "sorted", *flags)
        expected = {}
        for name, content in read_tree("in").items():
            suffix = " (2)." if name.startswith("b/") else "."
            expected[f"{label}/{name[2:].replace('.', suffix, 1)}"] = content
        assert read_tree("sorted") == expected


def test_sort_does_not_pair_unrelated_files():
    image = Path(write_solid_image(Path("a/x.jpg")))
    Path("b").mkdir()
    video = write_scene_video(Path("b/x.mov"), [(0, 1)])
    sort_files(Path("sorted"), [(image, "red"), (video, "red")], False)
    assert len(list(find_media(["sorted"]))) == 2


def test_edited_companion_survives_relabelling():
    image = Path(write_solid_image(Path("in/x.jpg")))
    Path("in/x.xmp").write_text("original")
    sort_files(Path("sorted"), [(image, "red")], False)
    Path("sorted/red/x.xmp").write_text("edited")
    sort_files(Path("sorted"), [(image, "blue")], False)
    assert read_tree("sorted") == {
        "blue/x.jpg": image.read_bytes(),
        "blue/x.xmp": b"original",
        "red/x.xmp": b"edited",
    }
