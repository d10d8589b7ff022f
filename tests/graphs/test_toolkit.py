import pytest
from PIL import Image

from cvr_llm.documents.quotes import align_to_source
from cvr_llm.graphs.toolkit import TOOLS, ask_media, classify_media, extract_media
from cvr_llm.storage.image_references import create_reference
from cvr_llm.tools.context import ToolContext
from tests.helpers import (
    REMOTE_MODEL_FLAGS,
    SMALL_VIEWER,
    get_sample_path,
    write_items,
    write_solid_image,
    write_text_image,
)

look, describe, match, read, locate, recall = (
    next(tool for tool in TOOLS if tool.name == name)
    for name in ("look", "describe", "match", "read", "locate", "recall")
)


@pytest.fixture
def side_by_side_path(tmp_path):
    image = Image.new("RGB", (900, 300))
    for left, name in [(0, "cat"), (450, "coffee")]:
        image.paste(Image.open(get_sample_path(name)).resize((450, 300)), (left, 0))
    image.save(tmp_path / "both.png")
    return str(tmp_path / "both.png")


def test_tools_on_real_weights(monkeypatch):
    for role in ("CAPTIONER", "VIEWER"):
        monkeypatch.setenv(f"CVR_{role}", SMALL_VIEWER)
    cat = get_sample_path("cat")
    assert "cat" in describe.invoke({"image": cat})
    assert "cat" in look.invoke({"image": cat, "question": "Which animal is this?"}).lower()
    assert classify_media.invoke({"path": cat, "labels": ["bus", "cat"]})["cat"] > 0.9


def test_match_crops_region(side_by_side_path):
    for region, expected in [([0, 0, 0.5, 1], "a cat"), ([0.5, 0, 1, 1], "coffee")]:
        args = {"image": side_by_side_path, "phrases": ["coffee", "a cat"], "region": region}
        assert match.invoke(args).startswith(expected)


def test_locate_known_and_unknown_classes(side_by_side_path):
    call = {"type": "tool_call", "id": "", "args": {"image": side_by_side_path, "thing": "Cats"}}
    ((left, _, right, _),) = locate.invoke(call).artifact["boxes"]
    assert (left + right) / 2 < 0.4
    assert "does not know" in locate.invoke({"image": side_by_side_path, "thing": "pagoda"})


def test_read_long_screenshot_in_order(tmp_path):
    lines = [f"Row number {number}\t{number}.50" for number in range(100, 130)]
    text = read.invoke({"image": write_text_image(tmp_path / "long.png", lines, height=4200)})
    assert text.replace(" ", "").splitlines() == ["".join(line.split()) for line in lines]


def test_read_all_pdf_pages(tmp_path):
    first, second = (
        Image.open(write_text_image(tmp_path / f"{word}.png", [word]))
        for word in ("Opening", "Closing")
    )
    first.save(tmp_path / "a.pdf", save_all=True, append_images=[second])
    assert read.invoke({"image": str(tmp_path / "a.pdf")}) == "[1]\nOpening\n[2]\nClosing"


def test_get_images_expands_pdf_and_video(tmp_path):
    pages = [Image.new("RGB", (40, 40), (20 * number, 0, 0)) for number in range(10)]
    for name in ("a.pdf", "a.gif"):
        pages[0].save(tmp_path / name, save_all=True, append_images=pages[1:])
    context = ToolContext(
        [create_reference((tmp_path / "a.pdf").read_bytes()), create_reference(tmp_path / "a.gif")]
    )
    assert [len(context.get_images(number, max_pages=64)) for number in "12"] == [10, 4]


def test_align_to_source():
    lines = ["Corner Shop", "12, Mill Lane,", "Upper Norton NR4 7TJ", "Total 9.00"]
    assert (
        align_to_source("12 Mill Lane, Uper Norton", lines) == "12, Mill Lane, Upper Norton NR4 7TJ"
    )
    assert align_to_source("9.00", lines) == "9.00"
    total_lines = ["The subtotal is 41.20 dollars", "TOTAL 45.90"]
    assert "45.90" in align_to_source("The total is 45.90 dollars", total_lines)
    assert align_to_source("The receipt does not give a phone number.", lines).startswith(
        "The receipt"
    )


def test_recall_by_pool_name(cvr, endpoint, tmp_path):
    cvr(
        "exemplars",
        "add",
        write_items(tmp_path, 5),
        "--pool",
        "tiles",
        "--gold",
        *REMOTE_MODEL_FLAGS,
    )
    text = recall.invoke({"description": "tile 3", "pool": "tiles"})
    assert text.startswith("What colour is tile 3? -> red")


def test_ask_media_sends_every_image(endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("CVR_MODEL", "openai:fake")
    endpoint.script = lambda _: "They differ."
    paths = [write_solid_image(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue")]
    for path, image_count in [(paths[0], 1), (paths, 2)]:
        assert ask_media.invoke({"path": path, "question": "Same?"})["answer"] == "They differ."
        assert str(endpoint.requests[-1]).count("data:image") == image_count


def test_extract_media_types_fields(endpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("CVR_MODEL", "openai:fake")
    endpoint.script = lambda _: '{"total": 4.5, "date": null}'
    path = write_text_image(tmp_path / "receipt.png", ["Total 4.50"])
    (row,) = extract_media.invoke({"path": str(tmp_path), "fields": ["total:number", "date:date"]})
    assert (row["path"], row["fields"]) == (path, {"total": 4.5, "date": None})


def test_tool_errors_are_returned():
    assert "unknown type" in extract_media.invoke({"path": ".", "fields": ["total:money"]})
    assert "nowhere.png" in ask_media.invoke({"path": "nowhere.png", "question": "What?"})
    assert "does not exist" in classify_media.invoke({"path": "nowhere.png", "labels": ["cat"]})
    assert "nowhere.png" in read.invoke({"image": "nowhere.png"})
    assert "from 0 to 1" in read.invoke(
        {"image": get_sample_path("cat"), "region": [0, 0, 640, 480]}
    )


def test_read_all_tiff_pages(tmp_path):
    names = ["North", "South", "East", "West", "Centre"]
    first, *rest = (
        Image.open(write_text_image(tmp_path / f"{n}.png", [n])).convert("1", dither=0)
        for n in names
    )
    first.save(fax := tmp_path / "fax.tif", save_all=True, append_images=rest, compression="group4")
    assert read.invoke({"image": str(fax)}).splitlines()[1::2] == names


def test_wide_image_is_not_tiled(side_by_side_path):
    context = ToolContext()
    images = context.get_images(str(side_by_side_path)) + context.get_images(
        str(side_by_side_path), [0, 0, 1, 0.5]
    )
    assert [len(rows) for rows in context.get_clip().embed_images_with_tiles(images)] == [1, 1]
