"""The rule planner of the `auto` method, and the `viewer` baseline."""

import threading

import pytest
from matplotlib.figure import Figure
from PIL import Image

from cvr_llm.errors import ModelError, UnparsedError
from cvr_llm.graphs.reasoning import graph
from tests.documents.generators import show_text, write_pdf
from tests.fakes import ScriptedChatModel
from tests.helpers import (
    SMALL_REASONER,
    SMALL_VIEWER,
    get_sample_path,
    write_solid_image,
    write_text_image,
)

RECEIPT = [
    "Corner Shop",
    "12 Mill Lane",
    "Date 04/03/2026",
    "Bread\t2.10",
    "Milk\t1.35",
    "Total\t3.45",
]


def get_step_names(result):
    return [step["step"] for step in result["trace"]][:-1]


def test_option_order_invariance():
    options = ["a cup of tea", "a cup of coffee", "a bicycle"]
    inputs = {"images": [get_sample_path("coffee")], "question": "What is this?"}
    first, second = (
        graph.invoke(inputs | {"options": order}, context={"viewer": SMALL_VIEWER})
        for order in (options, options[::-1])
    )
    assert first["answer"] == second["answer"] == "a cup of coffee"
    assert first["confidence"] == pytest.approx(second["confidence"], abs=1e-4)


def test_router_selects_rule_by_question_type(tmp_path):
    def ask(image, question, **fields):
        return graph.invoke({"images": [image], "question": question} | fields)

    plain = ask(get_sample_path("cat"), "What animal is this?")
    assert get_step_names(plain) == ["look"]
    assert "cat" in plain["answer"].lower()
    assert 0 < plain["confidence"] < 1
    assert plain["calibrated"]
    alt_text = ask(get_sample_path("cat"), "Could you do the alt text?")
    assert "one sentence" in alt_text["trace"][0]["text"]
    assert "cat" in alt_text["answer"].lower()
    absent = ask(get_sample_path("cat"), "Which animal is absent?", options=["a cat", "a horse"])
    assert absent["answer"] == "a horse"
    transcript = ask(write_text_image(tmp_path / "a.png", RECEIPT), "Please type this out for me")
    assert transcript["answer"].splitlines() == [line.replace("\t", " ") for line in RECEIPT]
    assert [line["text"] for line in transcript["citations"]] == transcript["answer"].splitlines()


def test_size_question_uses_plain_features():
    inputs = {"images": [get_sample_path("coffee")], "options": ["the spoon", "the table"]}
    result = graph.invoke(inputs | {"question": "Which of them is the very largest?"})
    assert get_step_names(result) in (["look"], ["look", "match"])


def test_local_reasoner_synthesizes_answer():
    context = {"reasoner": SMALL_REASONER, "captioner": SMALL_VIEWER}
    result = graph.invoke(
        {"images": [get_sample_path("cat")], "question": "Which animal?"}, context=context
    )
    assert get_step_names(result)[0] == "describe"
    assert "cat" in result["answer"].lower()


@pytest.fixture
def default_encoder(monkeypatch):
    monkeypatch.delenv("CVR_CLIP")


@pytest.mark.slow
@pytest.mark.usefixtures("default_encoder")
def test_default_models_read_pick_and_reject_false_premise(tmp_path):
    def get_answer(images, question, **fields):
        return graph.invoke({"images": images, "question": question} | fields)["answer"]

    assert "3.45" in get_answer(
        [write_text_image(tmp_path / "a.png", RECEIPT)], "How much did I pay in all?"
    )
    assert (
        get_answer([get_sample_path("coffee")], "What colour is the dog?")
        == "I can see no dog in the picture."
    )
    images = [get_sample_path(name) for name in ("rocket", "cat", "astronaut")]
    assert (
        get_answer(images, "Which have to do with space travel?", pick=2) == "picture 1, picture 3"
    )
    assert get_answer(images, "Which is not about space travel?", pick=1) == "picture 2"


@pytest.mark.slow
@pytest.mark.usefixtures("default_encoder")
def test_default_models_answer_position_questions(tmp_path):
    def get_answer(question, options):
        inputs = {"images": [tmp_path / "all.png"], "question": question, "options": options}
        return graph.invoke(inputs)["answer"]

    collage = Image.new("RGB", (800, 800))
    for index, name in enumerate(["cat", "rocket", "coffee", "motorcycle"]):
        tile = Image.open(get_sample_path(name)).resize((400, 400))
        collage.paste(tile, (index % 2 * 400, index // 2 * 400))
    collage.save(tmp_path / "all.png")
    objects = ["a cat", "a rocket", "a cup", "a motorcycle"]
    assert get_answer("What has been put in the lower left corner?", objects) == "a cup"
    assert get_answer("And at the top right?", objects) == "a rocket"
    assert get_answer("On which side is the cat?", ["left", "right"]) == "left"


def test_tool_calls_run_concurrently(tmp_path):
    image_count = 12  # More than a default thread pool has on a small machine.
    barrier = threading.Barrier(image_count, timeout=60)

    def reply_after_all_calls_start(_):
        barrier.wait()
        return "Yes"

    images = [write_solid_image(tmp_path / f"{n}.png", seed=n) for n in range(image_count)]
    context = {"viewer": ScriptedChatModel(script=reply_after_all_calls_start)}
    result = graph.invoke({"images": images, "question": "Which?", "pick": 1}, context=context)
    assert get_step_names(result).count("look") == image_count


def test_rule_planner_tolerates_only_speculative_read_failure(tmp_path, monkeypatch):
    def fail(*_):
        raise ModelError("Out of memory")

    monkeypatch.setattr("cvr_llm.tools.read.extract_words", fail)
    inputs = {"images": [write_solid_image(tmp_path / "a.png")], "question": "Colour?"}
    result = graph.invoke(inputs, context={"viewer": ScriptedChatModel(script=lambda _: "Red.")})
    assert (result["answer"], result["trace"][0]["text"]) == ("Red.", "Out of memory")
    with pytest.raises(ModelError, match="Out of memory"):
        graph.invoke(inputs, context={"viewer": ScriptedChatModel(script=fail)})


def test_unsupported_language_is_refused():
    inputs = {"images": [get_sample_path("cat")], "question": "Was macht die Katze auf dem Bild?"}
    for method in ("auto", "viewer"):
        result = graph.invoke(inputs, context={"method": method})
        assert "English" in result["answer"]
        assert "--model" in result["answer"]
        assert result["confidence"] is None
    with pytest.raises(UnparsedError, match="--model"):
        graph.invoke(inputs | {"options": ["Sie schläft", "Sie schaut"]})


@pytest.mark.parametrize("method", ["auto", "viewer"])
def test_long_pdf_shows_relevant_page(tmp_path, method):
    contents = [show_text([f"Section {number} is about cleaning."]) for number in range(1, 10)]
    contents[4] = show_text(["The fuse rating is 32 amps."])
    write_pdf(tmp_path / "manual.pdf", contents)
    viewer = ScriptedChatModel(script=lambda _: "32 amps")
    inputs = {"images": [tmp_path / "manual.pdf"], "question": "What is the fuse rating?"}
    result = graph.invoke(inputs, context={"viewer": viewer, "method": method})

    ((request,),) = viewer.calls
    assert sum(block["type"] == "image" for block in request.content_blocks) == 1
    assert {citation["page"] for citation in result["citations"]} == {5}
    (notice,) = [step["text"] for step in result["trace"] if step["step"] == "pages"]
    assert "9 pages" in notice
    assert "only page 5" in notice
    assert notice in result["explanation"]
    assert notice in request.text


@pytest.mark.slow
def test_default_models_count_the_counted_noun(tmp_path):
    collage, cup = Image.new("RGB", (900, 400), "white"), Image.open(get_sample_path("coffee"))
    for index in range(5):
        collage.paste(cup.resize((290, 193)), (index % 3 * 300 + 5, index // 3 * 200 + 3))
    collage.save(tmp_path / "cups.png")
    inputs = {"images": [tmp_path / "cups.png"]}
    result = graph.invoke(inputs | {"question": "How many cups are there?"})
    assert (result["answer"], result["calibrated"]) == ("5", True)
    assert len({tuple(citation["box"]) for citation in result["citations"]}) == 5
    result = graph.invoke(inputs | {"question": "How many handles are on the cups?"})
    assert "locate" not in get_step_names(result)


@pytest.mark.slow
@pytest.mark.usefixtures("default_encoder")
def test_default_models_read_chart(tmp_path):
    figure = Figure(figsize=(8, 4), layout="tight")
    axes = figure.subplots()
    axes.bar_label(axes.bar(["North", "South", "West"], [41.5, 87.2, 63.9]))
    figure.savefig(tmp_path / "chart.png")

    def ask(question):
        return graph.invoke({"images": [tmp_path / "chart.png"], "question": question})

    assert "63.9" in ask("What is the value for West?")["answer"]
    result = ask("Which region is the highest?")
    assert "South" in result["answer"]
    assert "South" in result["citations"][0]["text"]
    result = ask("What is the difference between North and West?")
    assert (result["answer"], get_step_names(result)[-1]) == ("22.4", "evaluate_expression")


@pytest.mark.slow
@pytest.mark.usefixtures("default_encoder")
def test_default_models_read_screenshot_for_any_question(tmp_path):
    figure = Figure(figsize=(10, 5), facecolor="#dde")
    lines = ["File   Edit   View", "Backup failed", "The disk Orion is full.", "Retry     Cancel"]
    for index, line in enumerate(lines):
        figure.text(0.1, 0.9 - 0.15 * index, line, size=9, backgroundcolor="white")
    figure.savefig(tmp_path / "screen.png")
    result = graph.invoke(
        {"images": [tmp_path / "screen.png"], "question": "Why did the backup fail?"}
    )
    assert get_step_names(result)[0] == "read"
    assert "full" in result["answer"]
