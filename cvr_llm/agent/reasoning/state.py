"""The reasoning graph's input, state and output."""

import operator
from typing import Annotated, Any, Literal, NotRequired, Self, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage
from langgraph.graph.message import add_messages
from pydantic import Field, field_validator, model_validator

from cvr_llm.agent.reasoning.response_format import validate_schema
from cvr_llm.citations import Citation
from cvr_llm.documents.fields.evidence import FieldEvidence
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.prompt import ChatHistory
from cvr_llm.models.settings import ValidatedModel
from cvr_llm.questions import Question
from cvr_llm.storage.image_references import ImageReference, get_lazy_image

_MAX_IMAGES = 64
_MAX_OPTIONS = 26
_MAX_CHARACTERS = 100_000
_MAX_VIEWER_TURNS = 4
_MAX_VIEWER_MESSAGE_LENGTH = 400

EntryNode = Literal["write_prompt", "retrieve_exemplars", "recognise", "look", "plan"]
Messages = Annotated[list[AnyMessage], add_messages]


class ReasoningInput(Question, ValidatedModel):
    """A question, or a chat whose last message is one."""

    messages: Messages = Field(
        default=[], description="In chat: the question, with images attached."
    )
    response_format: dict[str, Any] | None = Field(
        default=None, description="A JSON Schema for `structured_response`, or a Pydantic class."
    )

    @field_validator("question")
    @classmethod
    def _strip_question(cls, question: str) -> str:
        return question.strip()

    @model_validator(mode="after")
    def _validate_response_format(self) -> Self:
        if self.response_format == {}:
            raise ValueError('"response_format" is empty: expected a schema with a type')
        if self.response_format is not None:
            validate_schema(self.response_format)
            if not self.is_open:
                raise ValueError('Expected "response_format", "options" or "pick", not two of them')
        return self

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        for count, limit, unit in [
            (len(self.visual_inputs), _MAX_IMAGES, "images"),
            (len(self.options), _MAX_OPTIONS, "options"),
            (len(self.question), _MAX_CHARACTERS, "characters"),
        ]:
            if count > limit:
                raise ValueError(f"A question takes at most {limit:,} {unit}, not {count:,}")
        return self


class TraceStep(TypedDict):
    step: str
    text: str
    picture: NotRequired[int]  # the zero-based index of the image that `boxes` belong to
    boxes: NotRequired[list[list[float]]]  # [left, top, right, bottom] of detections or a crop


class ToolRound(TypedDict):
    """One round of tool calls. `results[i]` answers `request.tool_calls[i]`."""

    request: AIMessage
    results: list[ToolMessage]
    feedback: NotRequired[str]  # why `request`, which then has no calls, is not a valid answer


class Usage(TypedDict):
    """The model requests of one question. A cached reply is not a request."""

    requests: int
    input_tokens: int
    output_tokens: int


def add_usage(first: Usage, second: Usage) -> Usage:
    """The reducer of `usage`. A new thread starts it as an empty dictionary."""
    return Usage(
        requests=first.get("requests", 0) + second["requests"],
        input_tokens=first.get("input_tokens", 0) + second["input_tokens"],
        output_tokens=first.get("output_tokens", 0) + second["output_tokens"],
    )


class ReasoningOutput(TypedDict):
    answer: str
    structured_response: Any  # None without a `response_format`
    choice: list[int]  # zero-based indices of options or images; empty for an open question
    confidence: float | None
    calibrated: bool  # whether `confidence` is a measured probability
    explanation: str
    citations: list[Citation]
    field_evidence: dict[str, FieldEvidence]  # by each field's path in `structured_response`
    usage: Annotated[Usage, add_usage]
    descriptions: list[str]
    trace: Annotated[list[TraceStep], operator.add]
    messages: Messages  # only the user's chat


class State(ReasoningOutput):
    """Checkpointers store these keys, so renaming one breaks existing threads."""

    images: list[str]
    question: str
    options: list[str]
    pick: int | None
    response_format: dict[str, Any] | None
    references: list[ImageReference]  # `images`, resolved to content hashes
    route: EntryNode
    in_chat: bool  # whether the question came from `messages`
    history: list[list[str]]  # the latest [question, answer] pairs about these images
    stands_alone: bool  # whether `question` was rewritten to need no history
    reply: AIMessage | None  # the last model reply in the "messages" stream

    # The paper's methods.
    prompt: str  # the captioner's next prompt
    query: str  # the reasoner's question about the image; a user may edit it at an interrupt
    rounds: int
    rounds_done: int
    exemplars: list[dict[str, Any]]

    # The `auto` method.
    uses_llm_planner: bool
    instructions: str  # `system_prompt` and the chat's system messages
    tool_calls: list[ToolCall]  # pending; empty once the planner has answered
    # Not a flat list of messages, which LangGraph would emit in the user's "messages" stream.
    tool_rounds: Annotated[list[ToolRound], operator.add]


def get_images(state: State) -> list[LazyImage]:
    """Return the question's images, which are decoded on first use."""
    return [get_lazy_image(reference) for reference in state["references"]]


def get_image_hashes(state: State) -> list[str]:
    """Return the content hashes of the question's images."""
    return [reference["hash"] for reference in state["references"]]


def get_history(state: State) -> ChatHistory:
    """Return the earlier turns that a model needs to understand the question."""
    turns = [] if state.get("stands_alone") else state.get("history", [])
    if state["uses_llm_planner"]:
        return tuple((question, answer) for question, answer in turns)
    return tuple(map(shorten_turn, turns[-_MAX_VIEWER_TURNS:]))


def shorten_turn(turn: list[str]) -> tuple[str, str]:
    """Return the start of a question and of its answer, which suffices to resolve references."""
    question, answer = turn
    return question[:_MAX_VIEWER_MESSAGE_LENGTH], answer[:_MAX_VIEWER_MESSAGE_LENGTH]


def get_question(state: State) -> Question:
    """Return the question with its current descriptions, and content hashes as its `images`."""
    return Question.model_construct(  # Validation would reject images with descriptions.
        images=get_image_hashes(state),
        question=state["question"],
        options=state["options"],
        pick=state["pick"],
        descriptions=state["descriptions"],
    )
