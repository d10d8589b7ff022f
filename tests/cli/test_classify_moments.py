import csv
import shutil
import sqlite3
from contextlib import closing

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from PIL import Image

from cvr_llm.cli.prediction_output import format_timestamp
from cvr_llm.graphs.recognition import builder, graph
from cvr_llm.graphs.toolkit import video_moments
from cvr_llm.media.video.packet_decoder import PacketDecoder
from cvr_llm.models.clip.encoder import Clip
from cvr_llm.storage.versions import VERSIONS
from tests.helpers import get_sample_path
from tests.media.video.synthetic import FRAME_RATE, encode_video

LABELS = ["cat", "rocket", "coffee"]


def load_frame(name):
    return np.asarray(Image.open(get_sample_path(name)).convert("RGB").resize((128, 96)))


def write_slideshow(path, *scenes):
    return encode_video(
        path,
        [
            frame
            for name, seconds in scenes
            for frame in [load_frame(name)] * (seconds * FRAME_RATE)
        ],
    )


def predict_moments(path, labels=LABELS, examples=None, **settings):
    inputs = {"paths": [path], "labels": labels, "examples": examples}
    rows = graph.invoke(inputs, context={"moments": True, **settings})["predictions"]
    return [(row["label"], pytest.approx(row["end"], abs=0.4)) for row in rows]


@pytest.fixture
def video(tmp_path):
    (tmp_path / "in").mkdir()
    return write_slideshow(tmp_path / "in" / "video.mp4", ("cat", 3), ("rocket", 2), ("coffee", 4))


def test_rows_for_intervals_images_and_errors(video, cvr, tmp_path):
    shutil.copy(get_sample_path("rocket"), video.with_name("zoom.jpg"))
    video.with_name("video_half.mp4").write_bytes(video.read_bytes()[:2000])
    command = "classify", video.parent, "--labels", ",".join(LABELS), "--moments"
    result = cvr(*command, "--out", tmp_path / "rows.csv")
    assert (result.status, result.err.splitlines()[-1]) == (1, "3 files: 1 failed.")
    assert result.out.splitlines()[1].split() == ["rocket", "2", "0:02.0"]
    header, *rows = csv.reader((tmp_path / "rows.csv").read_text().splitlines())
    assert header == ["path", "start", "end", "label", "confidence", "error"]
    assert [row[3] for row in rows] == [*LABELS, "", "rocket"]
    assert [row[1] for row in rows] == ["0.0", rows[0][2], rows[1][2], "", ""]
    assert [float(row[2]) for row in rows[:3]] == pytest.approx([3, 5, 9], abs=0.3)
    assert "cut short" in rows[3][5]

    assert cvr(*command).out.splitlines()[3].split()[2:4] == ["0:09.0", "coffee"]
    cvr(*command, "--out", tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "rows.parquet")["end"].to_pylist()[2:] == [9.0, None, None]


def test_new_labels_and_renamed_file_do_not_decode(video, monkeypatch):
    predict_moments(video)
    monkeypatch.delattr(PacketDecoder, "decode_packet")
    renamed = video.rename(video.with_name("other.mp4"))
    assert predict_moments(renamed, ["espresso", "kitten", "launch pad"]) == [
        ("kitten", 3),
        ("launch pad", 5),
        ("espresso", 9),
    ]


def test_corrupt_embeddings_are_recomputed(video, home):
    expected = predict_moments(video)
    (store,) = home.glob("cache/vectors-*.sqlite")
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE vector SET data = zeroblob(length(data))")
    assert predict_moments(video) == expected


def test_forgotten_video_is_decoded_again(video, cvr, monkeypatch):
    predict_moments(video)
    cvr("cache", "--forget", video.parent)
    monkeypatch.delattr(PacketDecoder, "make_thumbnail")
    with pytest.raises(AttributeError, match="make_thumbnail"):
        predict_moments(video)


def test_none_outcome_intervals(video):
    expected = [("none of these", 3), ("rocket", 5), ("none of these", 9)]
    assert predict_moments(video, ["rocket", "bicycle"], allow_none=True) == expected
    assert predict_moments(video, ["rocket"]) == expected


def test_examples_define_labels(video, tmp_path):
    for label, name in zip(["k1", "k2", "k3"], LABELS, strict=True):
        (tmp_path / "examples" / label).mkdir(parents=True)
        Image.fromarray(load_frame(name)).save(tmp_path / "examples" / label / "a.png")
    assert predict_moments(video, [], tmp_path / "examples") == [("k1", 3), ("k2", 5), ("k3", 9)]


def test_change_within_shot_is_located(tmp_path):
    panorama = np.hstack(
        [load_frame("cat"), load_frame("cat"), load_frame("rocket"), load_frame("rocket")]
    )
    lefts = np.linspace(0, 3 * 128, 14 * FRAME_RATE).astype(int)
    path = encode_video(
        tmp_path / "pan.mp4", (panorama[:, left : left + 128].copy() for left in lefts)
    )
    rows = video_moments.invoke({"path": str(path), "labels": ["cat", "rocket"]})
    assert [row["label"] for row in rows] == ["cat", "rocket"]
    assert 14 / 3 < rows[0]["end"] < 2 * 14 / 3  # Both images are visible.


def test_moments_with_checkpointer(video):
    checkpointed, config = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    result = checkpointed.invoke(
        {"paths": video, "labels": LABELS}, config, context={"moments": True}
    )
    assert [row["label"] for row in result["predictions"]] == LABELS
    assert result["summary"]["files"] == 1


@pytest.mark.parametrize(
    "option",
    [
        "--tags",
        "--escalate 3",
        "--method viewer",
        "--frames 4",
        "--frame-folders",
        "--unsure-below 0.7",
        "--sort-into sorted",
        "--vectors --out a.parquet",
    ],
)
def test_unsupported_option_error(cvr, option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cvr("classify", ".", "--labels", "a,b", "--moments", *option.split())
    assert result.status == 2
    assert f"leave out {option.split()[0]}" in result.err


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0, "0:00.0"), (59.96, "1:00.0"), (607.5, "10:07.5"), (3727, "1:02:07.0")],
)
def test_format_timestamp(seconds, expected):
    assert format_timestamp(seconds) == expected


def test_inset_scenes_become_segments(tmp_path):
    names, frames = ["cat", "coffee", "rocket", "cat"], []
    for name in names:
        frame = Image.new("RGB", (320, 240), "white")
        frame.paste(Image.open(get_sample_path(name)).resize((100, 75)), (200, 80))
        frames += [np.asarray(frame)] * 30
    path = tmp_path / "inset.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, width=320, height=240)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    assert predict_moments(path) == list(zip(names, [3, 6, 9, 12], strict=True))


def test_new_timeline_version_reuses_encoded_frames(video, monkeypatch):
    expected = predict_moments(video)
    monkeypatch.setitem(VERSIONS, "timelines", VERSIONS["timelines"] + 1)
    monkeypatch.delattr(Clip, "_embed_batch")
    assert predict_moments(video) == expected
