import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

from cvr_llm.errors import InputError
from cvr_llm.graphs import search
from cvr_llm.graphs.toolkit import find_media
from cvr_llm.models import ocr
from cvr_llm.storage import cache
from tests.helpers import SIGLIP, get_sample_path, write_solid_image, write_text_image
from tests.media.video.synthetic import FRAME_RATE, encode_video


@pytest.fixture
def photos(tmp_path):
    (directory := tmp_path / "photos").mkdir()
    for name in ("cat", "coffee", "rocket"):
        Image.open(get_sample_path(name)).save(directory / f"{name}.jpg")
    return directory


@pytest.fixture
def rotated_cat(tmp_path):
    Image.open(get_sample_path("cat")).rotate(10).save(tmp_path / "kitten.png")
    return tmp_path / "kitten.png"


def run_search(directory, text=None, context=None, **inputs):
    return search.graph.invoke({"paths": directory, "text": text, **inputs}, context=context or {})


def get_match_names(result):
    return [Path(match["path"]).stem for match in result["matches"]]


def test_text_query_with_and_without_match(photos):
    result = run_search(photos, "a rocket on its launch pad")
    scores = [match["score"] for match in result["matches"]]
    assert (get_match_names(result)[0], result["summary"]["fits"]) == ("rocket", True)
    assert 1 >= scores[0] > 0.5 > scores[1] >= scores[2] >= 0
    assert result["matches"][0]["start"] is None
    no_match = run_search(photos, "a herd of zebras on the savannah", top=2)
    assert (len(no_match["matches"]), no_match["summary"]["fits"]) == (2, False)


@pytest.mark.slow
def test_multilingual_query(photos):
    for text, name in [("eine Tasse Kaffee", "coffee"), ("一只猫", "cat"), ("un cohete", "rocket")]:
        assert get_match_names(run_search(photos, text, {"clip": SIGLIP}))[0] == name


def test_path_and_pil_examples(photos, rotated_cat):
    assert get_match_names(run_search(photos, like=rotated_cat))[0] == "cat"
    result = run_search(photos, like=[Image.open(rotated_cat), get_sample_path("rocket")])
    assert get_match_names(result)[-1] == "coffee"
    assert result["matches"][1]["score"] > 0.5


def test_text_and_example_must_both_match(photos, rotated_cat):
    for name in ("cat", "coffee"):
        Image.open(photos / f"{name}.jpg").convert("L").save(photos / f"grey {name}.jpg")
    assert get_match_names(run_search(photos, like=rotated_cat))[0] == "cat"
    assert (
        get_match_names(run_search(photos, "a black and white photo", like=rotated_cat))[0]
        == "grey cat"
    )


def test_small_subject_in_panorama(photos):
    panorama = Image.new("RGB", (2400, 300), "tan")
    panorama.paste(Image.open(get_sample_path("motorcycle")).resize((440, 300)), (1900, 0))
    panorama.save(photos / "wide.jpg")
    assert get_match_names(run_search(photos, "a red motorcycle"))[0] == "wide"


def test_video_match_has_interval(photos, cvr):
    scenes = [("astronaut", 6), ("motorcycle", 2), ("coffee", 5)]
    frames = {
        name: np.array(Image.open(get_sample_path(name)).resize((128, 96))) for name, _ in scenes
    }
    encode_video(
        photos / "video.mp4",
        [frames[name] for name, seconds in scenes for _ in range(seconds * FRAME_RATE)],
    )
    (photos / "broken.mp4").write_text("not a video")
    result = run_search(photos, "a motorcycle")
    best = result["matches"][0]
    assert (get_match_names(result)[0], result["summary"]["failed"]) == ("video", 1)
    assert (best["start"], best["end"]) == pytest.approx((6, 8), abs=0.3)
    first_row = cvr("find", "a motorcycle", photos).out.splitlines()[1]
    assert first_row.endswith(f"0:0{best['start']:.1f} to 0:0{best['end']:.1f}")


def test_added_and_deleted_files(photos):
    run_search(photos, "a motorcycle")
    shutil.copy(get_sample_path("motorcycle"), photos / "new.png")
    (photos / "cat.jpg").unlink()
    first, *others = get_match_names(run_search(photos, "a motorcycle"))
    assert (first, sorted(others)) == ("new", ["coffee", "rocket"])


def test_ocr_text_is_indexed_once(photos, monkeypatch, cvr):
    write_text_image(photos / "first.png", ["Quillon Bakery", "Total 4.50"])
    last_page = Image.open(
        write_text_image(photos.parent / "second.png", ["Marlowe Hardware", "Total 9.00"])
    )
    Image.open(get_sample_path("rocket")).save(
        photos / "scan.pdf", save_all=True, append_images=[last_page]
    )
    settings = {"read_text": True}
    assert get_match_names(run_search(photos, "quillon", settings))[0] == "first"
    cache.clear()  # The text index must not depend on the result cache.
    monkeypatch.delattr(ocr, "detect_lines")
    result = run_search(photos, "MARLOWE hardware", settings)
    assert (get_match_names(result)[0], result["summary"]["fits"]) == ("scan", True)
    assert get_match_names(run_search(photos, "a cat on the floor", settings))[0] == "cat"
    assert "text of 0 files" in cvr("cache", "--forget", photos).out


def test_forget_erases_indexed_text(tmp_path, home, cvr):
    def find_files_with_text():
        return [file for file in home.glob("cache/*.sqlite*") if b"Quillon" in file.read_bytes()]

    receipt = write_text_image(tmp_path / "receipt.png", ["Quillon Bakery", "Total 4.50"])
    run_search(receipt, "a bakery", {"read_text": True})
    assert find_files_with_text()
    cvr("cache", "--forget", receipt)
    assert not find_files_with_text()


def test_pdf_text_layer_needs_no_ocr(photos, monkeypatch):
    monkeypatch.delattr(ocr, "detect_lines")
    for name, signer in [("a", "Quillon"), ("b", "Marlowe")]:
        with rc_context({"pdf.fonttype": 42}), PdfPages(photos / f"{name}.pdf") as document:
            for ending in ("", f"Signed by {signer}"):
                (figure := Figure()).text(0.1, 0.1, "The parties agree as follows.\n" * 5 + ending)
                document.savefig(figure)
    contracts = list(photos.glob("*.pdf"))
    for name, signer in [("a", "Quillon"), ("b", "Marlowe")]:
        assert get_match_names(run_search(contracts, signer, {"read_text": True}))[0] == name


def test_corrupt_file_is_reported(photos, cvr):
    (photos / "broken.jpg").write_text("not an image")
    result = cvr("find", "a cat", photos)
    assert result.status == 1
    assert "cat.jpg" in result.out.splitlines()[1]
    assert "broken.jpg" not in result.out
    assert "broken.jpg: " in result.err
    assert "4 files: 1 failed" in result.err
    assert run_search(photos / "broken.jpg", "a cat")["matches"] == []


@pytest.mark.parametrize(
    ("inputs", "expected_message"),
    [
        ({"text": "  "}, "query is empty"),
        ({"text": "a", "top": 0}, "top"),
        ({"text": "a", "out": "a.jpg"}, "ends in .csv"),
        ({"like": "nowhere.jpg"}, "does not exist"),
        ({"like": __file__}, "The example .* cannot be used"),
        ({"like": get_sample_path("cat"), "context": {"read_text": True}}, "requires a text query"),
    ],
)
def test_invalid_input(tmp_path, inputs, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_search(write_solid_image(tmp_path / "a.png"), **inputs)


def test_checkpointed_thread_resets_input(photos, rotated_cat):
    graph = search.builder.compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    assert get_match_names(
        graph.invoke({"paths": photos, "like": rotated_cat, "top": 1}, thread)
    ) == ["cat"]
    assert graph.invoke({"paths": photos, "text": "tea"}, thread) == run_search(photos, "tea")


def test_cli_output_equals_graph_output(photos, tmp_path, cvr):
    for name in ("rows.jsonl", "rows.csv"):
        assert cvr("find", "espresso", photos, "--top", 2, "--out", tmp_path / name).status == 0
    rows = list(map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines()))
    assert rows == run_search(photos, "espresso", top=2)["matches"]
    header, first, _ = csv.reader((tmp_path / "rows.csv").read_text().splitlines())
    assert (header, first[0]) == (["path", "score", "start", "end"], str(photos / "coffee.jpg"))
    stderr = cvr("find", "a herd of zebras", photos, "--report", tmp_path / "page.html").err
    assert "Nothing fits" in stderr
    assert (tmp_path / "page.html").read_text().count("data:image/") == 3


def test_cli_distinguishes_query_from_path(photos, rotated_cat, cvr, monkeypatch):
    monkeypatch.chdir(photos.parent)

    def get_stdout(*arguments):
        return cvr("find", *arguments, "--like", rotated_cat).out

    assert (
        get_stdout("photos")
        == get_stdout("", "photos")
        == get_stdout("photos/c*", "photos/rocket.jpg")
    )
    assert get_stdout("photos") != get_stdout("a drink", "photos")
    assert "Say what to find and then where" in cvr("find", "photos").err


def test_find_media_tool(photos):
    (best,) = find_media.invoke({"path": str(photos), "text": "a cat", "top": 1})
    assert best["path"] == str(photos / "cat.jpg")
    assert "does not exist" in find_media.invoke({"path": "nowhere", "text": "a cat"})
