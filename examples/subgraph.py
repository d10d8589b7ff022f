"""Run the reasoning graph as a node of a parent graph, with its own settings."""

from html import escape
from typing import TypedDict

from langgraph.graph import START, StateGraph
from skimage import data

from cvr_llm.graphs.reasoning import graph


class State(TypedDict):
    images: list[str]
    question: str
    answer: str
    html: str


def write_question(state: State) -> dict[str, str]:
    return {"question": "Write alt text for this image."}


def write_html(state: State) -> dict[str, str]:
    return {"html": f'<img alt="{escape(state["answer"])}">'}


builder = StateGraph(State)
builder.add_node(write_question)
builder.add_node("ask", graph.with_config(configurable={"method": "viewer"}))
builder.add_node(write_html)
builder.add_edge(START, "write_question")
builder.add_edge("write_question", "ask")
builder.add_edge("ask", "write_html")

print(builder.compile().invoke({"images": [f"{data.data_dir}/rocket.jpg"]})["html"])
