"""Token streaming, stop sequences and cancellation of local models."""

import asyncio
import threading
from contextlib import nullcontext
from functools import cache
from typing import TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph

from cvr_llm.cancellation import Cancelled, CancelScope, raise_if_cancelled
from cvr_llm.errors import ModelError
from cvr_llm.models.engine.chat_template import ChatTemplate
from cvr_llm.models.local.decoding import ReplyDecoder
from cvr_llm.models.local.model import LocalModel
from cvr_llm.models.local.streaming import stream_chunks, stream_replies
from cvr_llm.models.prompt import Prompt
from cvr_llm.models.registry import get_chat_model
from tests.helpers import SMALL_REASONER
from tests.models import tiny

QUESTION = "What is the capital of France?"
TEXTS = st.text("ab \né猫", max_size=12)


class State(TypedDict):
    result: object


@pytest.fixture
def model():
    return get_chat_model(SMALL_REASONER, "reasoner")


def build_graph(function):
    builder = StateGraph(State).add_node("node", lambda _: {"result": function()})
    return builder.add_edge(START, "node").compile()


def stream_node(function):
    """Run `function` as a graph node. Return the non-empty streamed texts, and its result."""
    events = list(build_graph(function).stream({}, stream_mode=["messages", "values"]))
    texts = [event[0].text for mode, event in events if mode == "messages"]
    return list(filter(None, texts)), events[-1][1]["result"]


@cache
def get_byte_template():
    return ChatTemplate(tiny.create_byte_tokenizer(""), str, "source", [], False, None)


@pytest.mark.parametrize("is_streaming", [True, False])
def test_complete_streams_only_inside_stream_replies(model, is_streaming):
    def complete():
        with stream_replies() if is_streaming else nullcontext():
            model.score_replies(Prompt(QUESTION), ["Paris", "Rome"])
            return model.complete(Prompt(QUESTION), 7)

    texts, reply = stream_node(complete)
    assert reply.text == "The capital of France is Paris."
    assert len(reply.logprobs) == 7
    assert texts == ["The", " capital", " of", " France", " is", " Paris", "."] * is_streaming
    assert stream_node(complete) == ([], reply)


def test_request_turn_streams(model):
    texts, text = stream_node(lambda: model.request_turn([HumanMessage(QUESTION)]).text)
    assert len(texts) > 5
    assert "".join(texts) == text


def test_async_stream(model):
    async def collect():
        return [chunk async for chunk in model.astream(QUESTION, max_tokens=3)]

    first, *rest = asyncio.run(collect())
    message = sum(rest, first)
    assert (message.text, message.usage_metadata["output_tokens"]) == ("The capital of", 3)
    assert message.response_metadata["finish_reason"] == "length"


def test_stop_sequence_spanning_tokens(model):
    message = model.invoke(QUESTION, stop=["l of F"])
    assert (message.text, message.response_metadata["finish_reason"]) == ("The capita", "stop")
    assert message.usage_metadata["output_tokens"] == 4
    assert "".join(chunk.text for chunk in model.stream(QUESTION, stop=["l of F"])) == "The capita"


def test_unbatched_architecture_streams(tmp_path):
    model = LocalModel(tiny.save_language_model(tmp_path, "mistral"), True)
    texts = [chunk.text for chunk in model.stream(QUESTION, max_tokens=6)]
    assert len(texts) > 3
    assert "".join(texts) == model.invoke(QUESTION, max_tokens=6).text


def test_stream_raises_model_error(model):
    with pytest.raises(ModelError, match="context length"):
        list(model.stream("word " * 9000))


def test_cancellation_fails_one_request(model):
    with CancelScope() as scope:
        pass
    with scope.activate(), pytest.raises(Cancelled):
        model.complete(Prompt(QUESTION), 3)
    assert model.generate_text(Prompt(QUESTION), 3) == "The capital of"


def test_chunk_precedes_end_and_closing_cancels():
    is_closed, is_cancelled = threading.Event(), threading.Event()

    def create_message(on_text):
        on_text("a")
        is_closed.wait()
        try:
            raise_if_cancelled()
        except Cancelled:
            is_cancelled.set()
        return AIMessage("ab")

    chunks = stream_chunks(create_message)
    assert next(chunks).text == "a"
    chunks.close()
    is_closed.set()
    assert is_cancelled.wait(60)


@given(TEXTS, st.lists(st.text("ab é", max_size=3), max_size=2), st.booleans())
def test_partial_texts_are_prefixes_of_reply(text, stop, one_line):
    template = get_byte_template()
    decoder, token_ids = ReplyDecoder(template, stop, one_line), []
    partial_texts = []
    for token_id in template.encode(text):
        token_ids.append(token_id)
        partial_texts.append(decoder.decode_partial(token_ids))
        if decoder.has_stop_sequence(token_ids):
            break
    reply = decoder.decode_message(token_ids, is_truncated=False).text
    assert all(map(reply.startswith, partial_texts))
    assert text.strip().startswith(reply)
    assert not any(sequence in reply for sequence in stop if sequence)
    assert stop or one_line or reply == text.strip()
