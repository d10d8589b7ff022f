"""The LLM planner: its conversation, limits, evidence and framework settings."""

import asyncio
import base64
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TypedDict

import av
import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, interrupt
from PIL import Image
from pydantic import BaseModel

from cvr_llm.errors import InputError, ModelError
from cvr_llm.graphs.reasoning import builder, graph
from cvr_llm.storage.image_references import create_reference
from cvr_llm.tools import registry
from cvr_llm.tools.context import ToolContext
from cvr_llm.tools.read import read
from tests.documents.generators import show_text, write_pdf
from tests.fakes import ScriptedChatModel, generate_default_reply, make_completion
from tests.graphs.scripted_planner import (
    ScriptedPlanner,
    count_images,
    get_step_names,
    get_tool_results,
    run_planner,
)
from tests.helpers import (
    REMOTE_MODEL_FLAGS,
    get_sample_path,
    write_items,
    write_solid_image,
    write_text_image,
)

THREAD = {"configurable": {"thread_id": "1"}}
SUM = ("evaluate_expression", {"expression": "1 + 2"})


class Animal(BaseModel):
    species: str
    count: int


@pytest.fixture
def image(tmp_path):
    return write_solid_image(tmp_path / "secret.png")


@pytest.fixture
def separate_viewer():
    return {"viewer": ScriptedChatModel(script=generate_default_reply)}


@pytest.fixture
def manual(tmp_path):
    """A PDF of 70 pages, with one fact on page 41."""
    lines = [f"Line {n} of the general notes on the care of the product" for n in range(10)]
    pages = [show_text(lines)] * 70
    pages[40] = show_text(["Electrical data", "The fuse rating is", "32 amps."])
    return write_pdf(tmp_path / "manual.pdf", pages)


@pytest.mark.parametrize(
    ("image_count", "inputs", "reply", "answer"),
    [
        (1, {}, "A red tile.", "A red tile."),
        (1, {"options": ["blue", "red"]}, "B\nExplanation: A is too cold.", "red"),
        (1, {"options": ["Yes", "Maybe"]}, "B. Maybe", "Maybe"),
        (5, {"pick": 1}, "Image 2", "picture 2"),
        (5, {"pick": 2}, "4, 2", "picture 2, picture 4"),
    ],
)
def test_one_request_with_vision(image, image_count, inputs, reply, answer):
    question = "Which {one}  is *red*?"
    result, planner = run_planner([reply], [image] * image_count, question, **inputs)
    (messages,) = planner.calls
    assert (result["answer"], count_images(messages)) == (answer, image_count)
    assert question in messages[-1].text
    assert "secret" not in str(messages)
    assert result["usage"] == {"requests": 1, "input_tokens": 7, "output_tokens": 3}
    assert "view_region" in planner.tool_names
    assert not {"look", "describe", "recall", "search_video"} & set(planner.tool_names)


def test_reasoner_alone_receives_no_pixels(tmp_path, separate_viewer):
    images = [get_sample_path("cat"), write_text_image(tmp_path / "secret.png", ["Gate 42"])]
    turns = [
        [("match", {"image": "1", "phrases": ["bus", "cat"]}), ("view_region", {"image": "1"})],
        [("read", {"image": 2})],
    ]
    result, planner = run_planner(turns, images, settings=separate_viewer)
    ranking, error, _ = get_tool_results(planner.calls[-1])
    assert (result["answer"], count_images(planner.calls[-1])) == ("Gate 42", 0)
    assert ranking.startswith("cat")
    assert "not a valid tool" in error
    assert [(c["image"], c["text"]) for c in result["citations"]] == [(2, "Gate 42")]
    assert "secret" not in str(planner.calls)


def test_fact_in_long_document(manual):
    reply = (
        "32 amps\nExplanation: The electrical data say so.\n"
        'Source: image 1, page 40, "fuse rating is 32 amps"\n'
        'Source: image 1, page 55, "32 amps at most"\nConfidence: 90%'
    )
    turns = [
        [("search_text", {"image": "1", "query": "fuse rating"})],
        [("view_region", {"image": "1", "page": 41})],
        reply,
    ]
    result, planner = run_planner(turns, [manual], "What is the fuse rating?")
    first_request = planner.calls[0]
    assert "1: document, 70 pages" in first_request[0].text
    assert "Pages 9-70 are not shown" in first_request[1].text
    assert [count_images(messages) for messages in planner.calls] == [8, 8, 9]
    assert "[image 1, page 41]" in get_tool_results(planner.calls[1])[0]
    (citation,) = result["citations"]
    assert (citation["page"], citation["text"]) == (41, "The fuse rating is 32 amps.")
    assert get_step_names(result) == ["search_text", "view_region", "unverified"]
    assert (result["confidence"], result["calibrated"]) == (0.9, False)
    assert result["explanation"] == "The electrical data say so."


def test_long_read_states_omitted_pages(manual, separate_viewer):
    turns = [[("read", {"image": "1"})], [("read", {"image": "1", "page": 41})]]
    result, planner = run_planner(turns, [manual], settings=separate_viewer)
    first_result = get_tool_results(planner.calls[1])[0]
    assert len(first_result) < 13_000
    last_page = int(re.findall(r"^\[(\d+)\]$", first_result, re.MULTILINE)[-1])
    assert first_result.endswith(f"pages {last_page + 1}-70. Read those in another call.)")
    assert result["answer"].endswith("32 amps.")


def test_brief_event_in_long_video(tmp_path):
    path = tmp_path / "long.mp4"
    cat, rocket = (Image.open(get_sample_path(n)).resize((160, 120)) for n in ("cat", "rocket"))
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 2, width=160, height=120)
        for index in range(2 * 100):
            frame = av.VideoFrame.from_image(rocket if 2 * 61 <= index < 2 * 63 else cat)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    def view_best_segment(messages):
        time = float(messages[-1].text.splitlines()[1].split()[1])
        return [("view_region", {"image": "1", "time": time})]

    turns = [[("search_video", {"image": "1", "query": "a rocket"})], view_best_segment, "Yes."]
    result, planner = run_planner(turns, [str(path)], "Does a rocket appear?")
    assert "1: video, 100 s" in planner.calls[0][0].text
    assert [count_images(messages) for messages in planner.calls] == [16, 16, 17]
    (citation,) = result["citations"]
    assert 61 <= citation["time"] <= 63


def test_invalid_calls_get_messages(tmp_path, image):
    other_path = write_text_image(tmp_path / "other.png", ["Private"])
    calls = [("read", {"image": other_path}), ("erase", {}), ("match", {"image": "1"})]
    calls.append(("view_region", {"image": "1", "page": 3}))
    result, planner = run_planner([calls, "B"], [image] * 2, options=["blue", "red"])
    errors = get_tool_results(planner.calls[1])
    assert errors[0].endswith("expected 1 to 2.")
    assert "erase is not a valid tool" in errors[1]
    assert errors[2].startswith("Wrong arguments")
    assert errors[3] == "Invalid page 3: expected 1 to 1."
    assert result["answer"] == "red"


def test_arguments_are_repaired(tmp_path):
    call = ("read", {"image": "receipt", "region": [0.5, 0.5, 0.5, 0.5], "page": 0, "time": 0})
    result, planner = run_planner([[call]], [write_text_image(tmp_path / "a.png", ["Gate 42"])])
    assert result["answer"] == "Gate 42"
    assert planner.calls[1][-2].tool_calls[0]["args"] == call[1]


def test_repeated_and_excess_calls_get_messages(image):
    calls = [("evaluate_expression", {"expression": f"{n} * 2"}) for n in range(9)]
    _, planner = run_planner([calls, [calls[0], calls[8]]], [image])
    *executed, excess, repeated, retried = get_tool_results(planner.calls[2])
    assert (executed, retried) == ([str(2 * n) for n in range(8)], "16")
    assert "the limit is 8 calls" in excess
    assert "already made" in repeated


def test_tool_images_are_bounded(image):
    regions = ([0, 0, 1, n / 100] for n in itertools.count(1))
    turns = [
        [("view_region", {"image": "1", "region": next(regions)}) for _ in range(8)]
        for _ in range(9)
    ]
    _, planner = run_planner(turns, [image], settings={"max_steps": 11})
    assert count_images(planner.calls[-1]) == 1 + 64
    assert get_tool_results(planner.calls[-1])[-1].startswith("Not shown")


def test_last_step_forces_answer(image):
    def call_until_told(messages):
        return "3" if "last turn" in messages[-1].text else [SUM]

    result, planner = run_planner(
        itertools.repeat(call_until_told), [image], settings={"max_steps": 3}
    )
    assert (result["answer"], len(planner.calls)) == ("3", 3)


@pytest.mark.parametrize(
    ("turn", "pattern"),
    [([SUM], "max_steps"), ("Answer:", "it is empty"), ("<tool_call>[{", "did not parse")],
)
def test_planner_without_answer_fails_within_max_steps(image, turn, pattern):
    planner = ScriptedPlanner(turns=itertools.repeat(turn))
    context = {"reasoner": planner, "viewer": planner, "max_steps": 3}
    with pytest.raises(ModelError, match=pattern):
        graph.invoke({"images": [image], "question": "What?"}, context=context)
    assert len(planner.calls) <= 3


def test_ambiguous_choice_gets_feedback(image):
    result, planner = run_planner(["A or B", "B"], [image], options=["blue", "red"])
    assert result["choice"] == [1]
    assert "expected exactly 1 of A, B" in planner.calls[1][-1].text


def test_reasoner_that_examines_nothing_falls_back_to_rules(image, separate_viewer):
    result, _ = run_planner(["Blue."], [image], settings=separate_viewer)
    assert get_step_names(result)[:2] == ["plan", "describe"]


def test_tool_error_omits_file_name(image):
    config = ToolContext([create_reference(image)]).add_to_config({})
    Path(image).unlink()
    message = read.invoke({"image": "1"}, config)
    assert message == "The file cannot be read (No such file or directory)."


def test_pool_is_searched_before_first_request(cvr, endpoint, tmp_path):
    items_path = write_items(tmp_path, 4)
    cvr("exemplars", "add", items_path, "--pool", "tiles", "--gold", *REMOTE_MODEL_FLAGS)
    result, planner = run_planner(["Grey."], [get_sample_path("cat")], settings={"pool": "tiles"})
    assert get_step_names(result) == ["recall"]
    assert [message.type for message in planner.calls[0]] == ["system", "human"]
    assert "-> red" in planner.calls[0][-1].text


def test_server_that_rejects_tools_gets_rules(endpoint, image):
    error = {"error": {"message": "llava does not support tools"}}
    endpoint.request_hook = lambda request: (400, error, {}) if "tools" in request else None
    inputs, context = (
        {"images": [image], "question": "Hue?"},
        {"reasoner": "openai:llava", "viewer": "openai:llava"},
    )
    result = graph.invoke(inputs, context=context)
    assert "does not support tools" in result["trace"][0]["text"]
    assert get_step_names(result)[-1] == "look"
    with pytest.raises(ModelError, match="does not support tools"):
        graph.invoke(inputs, context=context | {"system_prompt": "Be brief."})


def test_truncated_reply_is_marked(endpoint, image):
    endpoint.request_hook = lambda _: (200, make_completion("It is red and", "length"), {})
    context = {"reasoner": "openai:fake", "viewer": "openai:fake"}
    result = graph.invoke({"images": [image], "question": "Hue?"}, context=context)
    assert result["answer"] == "It is red and [truncated at the token limit]"


def test_history_and_system_messages_are_sent(image):
    chat = [("system", "Rhyme."), ("human", "A sign?"), ("ai", "Yes. " * 200), ("human", "Hue?")]
    _, planner = run_planner([], [image], None, {"system_prompt": "Be brief."}, messages=chat)
    system, first_question, first_answer, question = planner.calls[0]
    assert system.text.startswith("Be brief.\n\nRhyme.\n")
    assert (first_question.text, first_answer.text) == (chat[1][1], chat[2][1])
    assert question.text.endswith("Hue?")


@pytest.mark.parametrize(
    ("context", "system_messages"),
    [
        ({"system_prompt": "Rhyme."}, []),
        ({"tools": [json.dumps]}, []),
        ({}, [("system", "Rhyme.")]),
    ],
)
def test_rule_planner_rejects_instructions(image, context, system_messages):
    inputs = {"images": [image], "messages": [*system_messages, ("human", "Hue?")]}
    with pytest.raises(InputError, match="a model that calls tools"):
        graph.invoke(inputs, context=context)


def test_user_tools(image):
    def get_price(item: str) -> str:
        """Return the price of an item."""
        return f"{item}: 3"

    @tool
    async def get_stock(item: str) -> int:
        """Return the stock of an item."""
        await asyncio.sleep(0)
        return len(item)

    calls = [("get_price", {"item": "tile"}), ("get_stock", {"item": "tile"})]
    _, planner = run_planner([calls, calls], [image], settings={"tools": [get_price, get_stock]})
    assert get_tool_results(planner.calls[2]) == ["tile: 3", "4"] * 2


@pytest.mark.parametrize("value", ["os.system", {"name": "shell", "func": "os.system"}])
def test_json_cannot_name_tool(image, value):
    with pytest.raises(InputError, match="tools"):
        run_planner([], [image], settings={"tools": [value]})


NEW_TOOL_SOURCE = '''
from langchain_core.runnables import RunnableConfig

from cvr_llm.tools.context import ToolContext, ToolResult, agent_tool


@agent_tool
def measure(image: str, config: RunnableConfig) -> ToolResult:
    """Give an image's width and height in pixels.

    Args:
        image: The image's number.
    """
    width, height = ToolContext.from_config(config).get_images(image)[0].load().size
    return f"{width} x {height}", {}
'''


def test_new_tool_takes_one_file_and_one_line(tmp_path, image, monkeypatch, request):
    (tmp_path / "measure_tool.py").write_text(NEW_TOOL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    registry.TOOLS.append(resolve_name("measure_tool:measure"))
    request.addfinalizer(registry.TOOLS.pop)
    result, _ = run_planner([[("measure", {"image": "1"})]], [image])
    assert (result["answer"], get_step_names(result)) == ("32 x 32", ["measure"])


def test_caller_config_cannot_replace_tool_context(tmp_path, image):
    turns = [[("read", {"image": write_text_image(tmp_path / "other.png", ["Private"])})]]
    planner = ScriptedPlanner(turns=iter(turns))
    config = {"configurable": {"tool_context": None, "reasoner": planner, "viewer": planner}}
    result = graph.invoke({"images": [image] * 2, "question": "What?"}, config)
    assert result["trace"][0]["text"].endswith("expected 1 to 2.")


@pytest.mark.parametrize(
    ("response_format", "expected"),
    [
        (Animal, Animal(species="cat", count=2)),
        (Animal.model_json_schema(), {"species": "cat", "count": 2}),
    ],
)
def test_invalid_structured_response_gets_feedback(image, response_format, expected):
    turns = ['{"species": "cat", "count": "two"}', '```json\n{"species": "cat", "count": 2}\n```']
    result, planner = run_planner(turns, [image], response_format=response_format)
    assert result["structured_response"] == expected
    assert "count" in planner.calls[1][-1].text


@pytest.mark.parametrize(
    "inputs",
    [
        {"response_format": {"type": "word"}},
        {"response_format": "json"},
        {"response_format": Animal, "options": ["a", "b"]},
    ],
)
def test_invalid_response_format(image, inputs):
    with pytest.raises(InputError, match=r"response_format|Schema"):
        run_planner([], [image], **inputs)


def test_tokens_stream_once(image):
    planner = ScriptedPlanner(turns=iter([[SUM], "Three."]))
    inputs = {"images": [image], "messages": [("user", "How many?")]}
    context = {"reasoner": planner, "viewer": planner}
    events = graph.stream(inputs, context=context, stream_mode="messages")
    assert [message.text for message, _ in events if message.text] == list("Three.")


@pytest.mark.parametrize(
    ("edit_calls", "expected"),
    [
        (lambda calls: calls, "3"),
        (lambda calls: [calls[0] | {"args": {"expression": "2 + 2"}}], "4"),
        (lambda calls: [], "Not executed: the user rejected this call."),
    ],
)
def test_interrupt_before_tools(image, edit_calls, expected):
    paused_graph = builder.compile(InMemorySaver(), interrupt_before=["tools"])
    planner = ScriptedPlanner(turns=iter([[SUM]]))
    context = {"reasoner": planner, "viewer": planner}
    paused_graph.invoke({"images": [image], "question": "How many?"}, THREAD, context=context)
    calls = paused_graph.get_state(THREAD).values["tool_calls"]
    paused_graph.update_state(THREAD, {"tool_calls": edit_calls(calls)})
    assert paused_graph.invoke(None, THREAD, context=context)["answer"] == expected

    inputs = {"images": [image], "question": "And now?"}
    assert paused_graph.invoke(inputs, THREAD, context=context)["usage"]["requests"] == 1
    assert paused_graph.get_state(THREAD).next == ()


@dataclass
class ParentContext:
    reasoner: object
    viewer: object
    user_name: str = "me"


@pytest.mark.parametrize("source", ["parent context", "parent config", "own config"])
def test_subgraph_settings(image, source):
    planner = ScriptedPlanner(turns=iter(["Red."]))
    settings = {"reasoner": planner, "viewer": planner}
    child = graph.with_config(configurable=settings) if source == "own config" else graph
    state_schema = TypedDict("ParentState", dict.fromkeys(["images", "question", "answer"], object))
    parent = StateGraph(state_schema, ParentContext).add_node("ask", child).set_entry_point("ask")
    result = parent.compile().invoke(
        {"images": [image], "question": "Hue?"},
        {"configurable": settings if source == "parent config" else {}},
        context=ParentContext(**settings) if source == "parent context" else None,
    )
    assert result["answer"] == "Red."


def test_structured_values_are_checked_against_text(tmp_path):
    lines = ["Corner Shop of Mill Lane", "Open every day", "Total 1.234,50"]
    invoice = write_pdf(tmp_path / "invoice.pdf", [show_text(lines)])
    schema = {
        "type": "object",
        "properties": {"total": {"type": "number"}, "tax": {"type": "number"}},
    }
    result, _ = run_planner(['{"total": 1234.5, "tax": 20}'], [invoice], response_format=schema)
    total, tax = result["field_evidence"].values()
    assert (total["citation"]["text"], tax["citation"]) == ("1.234,50", None)
    assert result["confidence"] == tax["confidence"] < total["confidence"]
    assert "not printed" in result["explanation"]


def test_tool_interrupts_are_independent(image):
    payments = []

    def pay(name: str) -> str:
        """Pay a person."""
        if name == "Ann" or interrupt(name) == "yes":
            payments.append(name)
        return "Done."

    calls = [("pay", {"name": name}) for name in ("Ann", "Bob", "Cy")]
    planner = ScriptedPlanner(turns=iter([calls]))
    context = {"model": planner, "tools": [pay]}
    paused_graph = builder.compile(InMemorySaver())
    result = paused_graph.invoke({"images": [image], "question": "Pay."}, THREAD, context=context)
    for name, decision in [("Bob", "no"), ("Cy", "yes")]:
        assert [pending.value for pending in result["__interrupt__"]] == [name]
        result = paused_graph.invoke(Command(resume=decision), THREAD, context=context)
    assert (result["answer"], payments) == ("Done.", ["Ann", "Cy"])


def test_async_tool_runs_on_caller_loop(image):
    loops = []

    async def record_loop() -> str:
        """Record the event loop."""
        loops.append(asyncio.get_running_loop())
        return "Done."

    async def ask():
        planner = ScriptedPlanner(turns=iter([[("record_loop", {})]]))
        context = {"model": planner, "tools": [record_loop]}
        await graph.ainvoke({"images": [image], "question": "What?"}, context=context)
        return asyncio.get_running_loop()

    assert [asyncio.run(ask())] == loops


def test_chat_through_parent_with_attached_pdf(tmp_path):
    class ParentState(MessagesState):
        descriptions: list

    pdf_path = Path(write_pdf(tmp_path / "a.pdf", [show_text(["Gate 42"])]))
    attachment = {"type": "file", "base64": base64.b64encode(pdf_path.read_bytes()).decode()}
    planner = ScriptedPlanner(turns=iter(["Gate 42", "Yes."]))
    parent = StateGraph(ParentState).add_node("ask", graph).set_entry_point("ask")
    chat = parent.compile(InMemorySaver()).with_config(configurable={"model": planner})
    messages = [("user", [attachment, {"type": "text", "text": "Which gate?"}]), ("ai", "")]
    chat.invoke({"messages": messages}, THREAD)
    result = chat.invoke({"messages": [("user", "Sure?")]}, THREAD)
    assert result["messages"][-1].text == "Yes."
    assert result["messages"][2].response_metadata["citations"][0]["page"] == 1
