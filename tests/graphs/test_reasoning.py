import asyncio
import io
import json
import logging
import operator
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from PIL import Image

from cvr_llm.errors import CvrError, ModelError
from cvr_llm.graphs.reasoning import builder, graph
from cvr_llm.storage.erasure import erase_path
from cvr_llm.storage.image_references import create_reference, get_lazy_image
from tests.fakes import ScriptedChatModel, generate_default_reply
from tests.helpers import COLOURS, write_solid_image

THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture
def context():
    return {
        role: ScriptedChatModel(script=generate_default_reply)
        for role in ("reasoner", "captioner", "viewer")
    }


@pytest.fixture
def inputs(tmp_path):
    image = write_solid_image(tmp_path / "secret-name.png")
    return {"images": [image], "question": "Which colour?", "options": ["blue", "red"]}


def list_visited_nodes(inputs, context):
    return [node for update in graph.stream(inputs, context=context) for node in update][1:-1]


FIRST_ROUND = ["write_prompt", "describe", "retrieve_exemplars", "predict"]
REFINEMENT_ROUND = ["question", "refine_prompt", *FIRST_ROUND[1:]]


@pytest.mark.parametrize(
    ("settings", "route"),
    [
        ({"method": "base"}, FIRST_ROUND),
        ({"method": "icl"}, FIRST_ROUND),
        ({"method": "caid"}, FIRST_ROUND + REFINEMENT_ROUND),
        ({"method": "paper"}, FIRST_ROUND + REFINEMENT_ROUND),
        ({"method": "paper", "rounds": 0}, FIRST_ROUND),
        ({"method": "paper", "rounds": 2}, FIRST_ROUND + REFINEMENT_ROUND + REFINEMENT_ROUND),
        ({"method": "auto"}, ["plan", "tools"] * 3 + ["plan"]),
        ({"method": "viewer"}, ["look"]),
        ({"method": "no-image"}, FIRST_ROUND[2:]),
    ],
)
def test_method_visits_expected_nodes(inputs, context, settings, route):
    assert list_visited_nodes(inputs, context | settings) == route


def test_refinement_extends_description(inputs, context):
    result = graph.invoke(inputs, context=context | {"method": "paper"})
    assert result["descriptions"] == [
        "Seen: Describe the colours. Seen: Describe what is beside it."
    ]
    assert (result["answer"], result["choice"], result["confidence"]) == ("red", [1], None)
    assert {"step": "exemplars", "text": "None: no pool was named."} in result["trace"]


def test_task_text_includes_options(inputs, context):
    graph.invoke(inputs | {"options": ["red", "mauve"]}, context=context | {"method": "paper"})
    requests = [str(call[-1].text) for call in context["reasoner"].calls]
    task_requests = [request for request in requests if "Task: Which colour?" in request]
    assert len(task_requests) == 3  # the first prompt, the question and the revised prompt
    assert all("mauve | red" in request for request in task_requests)


def test_unused_viewer_warning(inputs, context, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("cvr_llm"), "handlers", [caplog.handler])
    graph.invoke(inputs, context=context | {"method": "viewer"})
    assert not caplog.text
    graph.invoke(inputs, context=context | {"method": "paper"})
    assert "viewer is not used" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [({"options": list("x" * 27)}, "26 options"), ({"question": "x" * 100_001}, "characters")],
)
def test_input_limits(inputs, context, overrides, pattern):
    with pytest.raises(CvrError, match=f"at most .*{pattern}"):
        graph.invoke(inputs | overrides, context=context)


def test_prompts_omit_file_names(inputs, context):
    graph.invoke(inputs, context=context)
    assert "secret-name" not in str([model.calls for model in context.values()])


def test_pick_from_twelve_images(tmp_path, context):
    images = [write_solid_image(tmp_path / f"{number}.png", seed=number) for number in range(12)]
    result = graph.invoke({"images": images, "question": "Which?", "pick": 3}, context=context)
    assert result["choice"] == [0, 1, 2]
    assert len(result["descriptions"]) == 12


def test_descriptions_skip_captioner(context):
    result = graph.invoke({"descriptions": ["a cat"], "question": "What?"}, context=context)
    assert result["answer"].startswith("Seen: Picture: a cat")
    assert not context["captioner"].calls


def test_unparsed_reply_raises(inputs, context):
    with pytest.raises(ModelError, match="names none"):
        graph.invoke(
            inputs,
            context=context
            | {"method": "viewer", "viewer": ScriptedChatModel(script=lambda _: "AB")},
        )


@pytest.mark.parametrize("image_type", ["path", "bytes", "data url", "pil"])
def test_image_types_are_checkpointable(inputs, context, image_type):
    path = Path(inputs["images"][0])
    image = {
        "path": path,
        "bytes": path.read_bytes(),
        "data url": get_lazy_image(create_reference(path)).to_data_url(),
        "pil": Image.open(io.BytesIO(path.read_bytes())),
    }[image_type]
    checkpointed_graph = builder.compile(checkpointer=InMemorySaver())
    assert (
        checkpointed_graph.invoke(inputs | {"images": [image]}, THREAD, context=context)["answer"]
        == "red"
    )
    assert len(json.dumps(checkpointed_graph.get_state(THREAD).values, default=dict)) < 5000


def test_follow_up_reuses_images_without_options(inputs, context):
    context |= {"method": "paper"}
    checkpointed_graph = builder.compile(checkpointer=InMemorySaver())
    checkpointed_graph.invoke(inputs, THREAD, context=context)
    result = checkpointed_graph.invoke({"question": "And why?"}, THREAD, context=context)
    assert result["choice"] == []
    assert [step["step"] for step in result["trace"]].count("prompt") == 1


def test_runs_as_subgraph(inputs, endpoint, monkeypatch):
    monkeypatch.setenv("CVR_VIEWER", "openai:fake")
    keys = ["user", "answer", *inputs]
    parent = StateGraph(TypedDict("ParentState", dict.fromkeys(keys, object)))
    parent.add_node("ask", graph).set_entry_point("ask")
    assert parent.compile().invoke(inputs | {"user": "me"}, context=object())["answer"] == "red"


def test_all_entry_points_work_without_context(inputs, endpoint, monkeypatch):
    for role in ("REASONER", "CAPTIONER"):
        monkeypatch.setenv(f"CVR_{role}", "openai:fake")
    results = [graph.invoke(inputs), asyncio.run(graph.ainvoke(inputs)), *graph.batch([inputs] * 2)]
    results.append(list(graph.stream(inputs, stream_mode="values"))[-1])
    assert [result["answer"] for result in results] == ["red"] * 5


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"question": "  "}, "question is empty"),
        ({"images": []}, "no image"),
        ({"images": ["nowhere.png"]}, "nowhere.png"),
        ({"images": [b"not an image"]}, "not a JPEG"),
        ({"images": ["http://127.0.0.1/a.png"]}, "never fetched"),
        ({"options": [], "pick": 2}, "Cannot pick 2 of 1"),
        ({"pick": 1}, "not both"),
        ({"options": ["one"]}, "two options"),
        ({"method": "paper"}, "go in `context`"),
    ],
)
def test_invalid_input_rejected_before_model_call(inputs, context, overrides, pattern):
    with pytest.raises(CvrError, match=pattern):
        graph.invoke(inputs | overrides, context=context)
    assert not context["reasoner"].calls


def get_last_conversation(viewer):
    return [message.text.split("Question: ")[-1].split("\n")[0] for message in viewer.calls[-1]]


def test_thread_history_resets_when_images_change(tmp_path):
    viewer, checkpointed_graph = (
        ScriptedChatModel(script=lambda _: "So."),
        builder.compile(checkpointer=InMemorySaver()),
    )
    context = {"method": "viewer", "viewer": viewer}
    for number, images in enumerate([[write_solid_image(tmp_path / "a.png")], *[None] * 5]):
        checkpointed_graph.invoke(
            {"images": images, "question": f"{number}?"}, THREAD, context=context
        )
    assert get_last_conversation(viewer) == [
        "1?",
        "So.",
        "2?",
        "So.",
        "3?",
        "So.",
        "4?",
        "So.",
        "5?",
    ]
    other_inputs = {"images": [write_solid_image(tmp_path / "b.png", "blue")], "question": "New?"}
    checkpointed_graph.invoke(other_inputs, THREAD, context=context)
    assert get_last_conversation(viewer) == ["New?"]


def test_chat_history_starts_at_last_attachment(tmp_path):
    def build_image_message(colour):
        url = write_solid_image(tmp_path / f"{colour}.png", colour)
        return "human", [{"type": "text", "text": "Hue?"}, {"type": "image_url", "image_url": url}]

    viewer = ScriptedChatModel(script=lambda _: "So.")
    chat = [
        build_image_message("red"),
        ("ai", "Red."),
        build_image_message("blue"),
        ("ai", "Blue."),
        ("human", "Why?"),
    ]
    for length, expected in [(3, ["Hue?"]), (5, ["Hue?", "Blue.", "Why?"])]:
        graph.invoke({"messages": chat[:length]}, context={"method": "viewer", "viewer": viewer})
        assert get_last_conversation(viewer) == expected


def test_next_question_resets_trace_and_tool_rounds(inputs, context):
    checkpointed_graph = builder.compile(checkpointer=InMemorySaver())
    first, second = (checkpointed_graph.invoke(inputs, THREAD, context=context) for _ in range(2))
    assert second["trace"] == first["trace"]
    assert len(checkpointed_graph.get_state(THREAD).values["tool_rounds"]) == 3


def test_subgraph_does_not_duplicate_parent_lists(inputs, endpoint, monkeypatch):
    class ParentState(MessagesState):
        images: list
        trace: Annotated[list, operator.add]

    monkeypatch.setenv("CVR_VIEWER", "openai:fake")
    parent = StateGraph(ParentState).add_node("ask", graph).set_entry_point("ask").compile()
    messages, trace = [("user", "Which colour?")], [{"step": "parent", "text": ""}]
    result = parent.invoke({"images": inputs["images"], "messages": messages, "trace": trace})
    assert [step["step"] for step in result["trace"]] == ["parent", "read", "look", "answer"]
    assert [message.type for message in result["messages"]] == ["human", "ai"]


@pytest.mark.parametrize("method", ["auto", "paper", "viewer"])
def test_forget_keeps_replies_about_other_files(tmp_path, endpoint, method):
    context = {"method": method, "reasoner": "openai:fake", "captioner": "openai:fake"}
    if method == "viewer":
        context["viewer"] = "openai:fake"

    def count_requests(colour):
        endpoint.requests.clear()
        inputs = {"images": [image_paths[colour]], "question": f"Is it {colour}?"}
        graph.invoke(inputs, context=context)
        return len(endpoint.requests)

    image_paths = {name: write_solid_image(tmp_path / name / "a.png", name) for name in COLOURS}
    request_counts = {colour: count_requests(colour) for colour in image_paths}
    erase_path(tmp_path / "red")
    assert count_requests("blue") == 0
    assert count_requests("red") == request_counts["red"] > 0
