import asyncio
from typing import Any

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from PIL import Image
from pydantic import BaseModel

from cvr_llm.errors import InputError
from cvr_llm.graphs.builder import GraphBuilder

THREAD = {"configurable": {"thread_id": "1"}}
IMAGE = Image.new("RGB", (3, 2))


class State(BaseModel):
    images: Any = None
    note: str | None = None


class Settings(BaseModel):
    seed: int = 0


def replace_image_with_width(values):
    return values | {"images": values["images"].width}


def compile_graph(builder, node=lambda state: None):
    return builder.add_node("node", node).add_edge(START, "node").compile(InMemorySaver())


@pytest.fixture
def builder():
    return GraphBuilder(State, Settings, normalize_input=replace_image_with_width)


def test_plain_state_graph_cannot_checkpoint_pil_input():
    """If this fails, LangGraph no longer needs the normalization before the first node."""
    graph = compile_graph(StateGraph(State), lambda state: {"images": None})
    with pytest.raises(TypeError, match="serializable"):
        graph.invoke({"images": IMAGE}, THREAD)


@pytest.mark.parametrize("graph_input", [{"images": IMAGE}, State(images=IMAGE)])
def test_input_is_normalized_before_checkpoint(builder, graph_input):
    graph = compile_graph(builder)
    assert graph.invoke(graph_input, THREAD)["images"] == 3
    assert graph.with_config(THREAD).invoke(graph_input)["images"] == 3
    assert graph.invoke(graph_input, THREAD, version="v2").value == State(images=3)
    assert asyncio.run(graph.ainvoke(graph_input, THREAD))["images"] == 3


def test_omitted_field_is_cleared(builder):
    graph = compile_graph(builder)
    graph.invoke({"images": IMAGE, "note": "first run"}, THREAD)
    assert graph.invoke({"images": IMAGE}, THREAD)["note"] is None


def test_resume_keeps_input(builder):
    graph = compile_graph(builder, lambda state: {"note": interrupt("Note?")})
    graph.invoke({"images": IMAGE}, THREAD)
    assert graph.invoke(Command(resume="done"), THREAD) == {"images": 3, "note": "done"}


@pytest.mark.parametrize("key", ["image", "seed"])
def test_misplaced_key_is_rejected(builder, key):
    with pytest.raises(InputError, match=f'Unknown input "{key}"'):
        compile_graph(builder).invoke({key: 1}, THREAD)
