"""The first node of every method, and the wrapper of the other nodes."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from langgraph.runtime import Runtime
from langgraph.types import Overwrite

from cvr_llm.agent.reasoning.chat import extract_history, extract_instructions, extract_question
from cvr_llm.agent.reasoning.follow_ups import rewrite_follow_up
from cvr_llm.agent.reasoning.model_calls import record_model_calls
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.reasoning.state import (
    EntryNode,
    ReasoningInput,
    State,
    TraceStep,
    get_image_hashes,
    shorten_turn,
)
from cvr_llm.agent.runtime import StateUpdate, get_settings
from cvr_llm.config import Role
from cvr_llm.errors import BadFileError, InputError, MediaError
from cvr_llm.models.spec import is_endpoint_model
from cvr_llm.retrieval.pools.pool import ExemplarPool
from cvr_llm.storage import cache
from cvr_llm.storage.image_references import ImageReference, create_reference

_logger = logging.getLogger(__name__)

_REQUIRED_ROLES: dict[EntryNode, list[Role]] = {
    "write_prompt": ["reasoner", "captioner"],
    "retrieve_exemplars": ["reasoner"],
    "look": ["viewer"],
    "recognise": [],
}


def read_question(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Validate the input and settings before any download, and reset the per-question state."""
    settings = get_settings(runtime, ReasoningSettings)
    messages = state.get("messages", [])
    in_chat = any(message.type == "human" for message in messages) and not state.get("question")
    graph_input = _parse_input(state, in_chat)
    try:
        references = [create_reference(image) for image in graph_input.images]
    except MediaError as error:
        raise BadFileError(str(error)) from error
    route = _select_route(graph_input, settings)
    for role in _REQUIRED_ROLES.get(route, [settings.vision_role]):
        settings.get_model(role)  # Raises for an unknown model or a missing API key.
    uses_llm_planner = route == "plan" and settings.reasoner_calls_tools
    _validate_settings(settings, route)
    instructions = "\n\n".join(
        filter(None, [settings.system_prompt, *extract_instructions(messages)])
    )
    if (instructions or settings.tools) and not uses_llm_planner:
        raise InputError(
            '"tools", "system_prompt" and system messages need the auto method, and a model that'
            ' calls tools: name one with "model" (--model).'
        )
    if graph_input.response_format is not None and route != "plan":
        raise InputError('"response_format" needs "images" and the auto method.')

    question, stands_alone = graph_input.question, False
    history = _select_history(state, references)
    with record_model_calls() as recorder:
        if history and route in ("plan", "look") and not uses_llm_planner:
            viewer = settings.get_model(settings.vision_role if route == "plan" else "viewer")
            if viewer.spec.supports_logprobs:  # A remote model receives the history instead.
                question = rewrite_follow_up(viewer, list(shorten_turn(history[-1])), question)
                stands_alone = True
    trace = [TraceStep(step="follow-up", text=question)] if question != graph_input.question else []

    descriptions = graph_input.descriptions
    if settings.method == "no-image":
        descriptions = ["(not shown)"] * len(graph_input.visual_inputs)
    return graph_input.model_dump(exclude={"messages"}) | {
        "question": question,
        "images": [reference["source"] for reference in references],
        "references": references,
        "descriptions": descriptions,
        "route": route,
        "in_chat": in_chat,
        "history": history,
        "stands_alone": stands_alone,
        "rounds": settings.rounds if settings.is_context_aware and references else 0,
        "rounds_done": 0,
        "exemplars": [],
        "uses_llm_planner": uses_llm_planner,
        "instructions": instructions,
        "reply": None,
        "tool_calls": [],
        "tool_rounds": Overwrite([]),
        "answer": "",
        "choice": [],
        "structured_response": None,
        "confidence": None,
        "calibrated": False,
        "explanation": "",
        "citations": [],
        "field_evidence": {},
        "usage": Overwrite(recorder.usage),
        "trace": Overwrite(trace),
    }


def route_to_method(state: State) -> EntryNode:
    """Return the first node of the selected method."""
    return state["route"]


def record_calls(node: Callable[..., StateUpdate]) -> Callable[..., StateUpdate]:
    """Wrap `node` to record its model calls in the state, and its images in the cache.

    `cvr cache --forget` erases every entry without a source. Do not wrap `read_question`: its
    state still holds the images of the thread's previous question.
    """

    @wraps(node)
    def run_node(state: State, **kwargs: Any) -> StateUpdate:
        with cache.derived_from(get_image_hashes(state)), record_model_calls() as recorder:
            update = node(state, **kwargs)
        if recorder.usage["requests"]:
            update["usage"] = recorder.usage
        if recorder.streamed_reply and not state["uses_llm_planner"]:
            update["reply"] = recorder.streamed_reply
        return update

    return run_node


def _parse_input(state: State, in_chat: bool) -> ReasoningInput:
    chat_fields = extract_question(state["messages"]) if in_chat else {}
    images = state.get("images") or chat_fields.get("images")
    # A parent graph may pass back the blank descriptions of the previous answer.
    descriptions = state["descriptions"] if any(state.get("descriptions") or []) else None
    if not images and not descriptions:  # A follow-up reuses the thread's images.
        images = [reference["source"] for reference in state.get("references", [])]
    overrides = {"images": images, "descriptions": descriptions, "messages": None}
    return ReasoningInput.from_state({**state, **chat_fields, **overrides})


def _select_route(graph_input: ReasoningInput, settings: ReasoningSettings) -> EntryNode:
    method = settings.method
    if not graph_input.images and method in ("viewer", "clip"):
        raise InputError(f'The {method} method needs "images", not "descriptions".')
    if method == "clip" and graph_input.is_open:
        raise InputError('The clip method can only choose: expected "options" or "pick".')
    if not graph_input.images or method == "no-image":
        return "retrieve_exemplars"
    routes: dict[str, EntryNode] = {"auto": "plan", "viewer": "look", "clip": "recognise"}
    return routes.get(method, "write_prompt")


def _validate_settings(settings: ReasoningSettings, route: EntryNode) -> None:
    """Reject an unusable pool, and warn about explicit settings that `route` ignores."""
    if settings.pool:
        ExemplarPool(settings.pool)  # Raises for an invalid name.
        if not settings.supports_exemplars:
            raise InputError(
                f"The {settings.method} method uses no pool: choose auto, paper or icl."
            )
    if "viewer" in settings.model_fields_set and route in ("write_prompt", "retrieve_exemplars"):
        _logger.warning(
            "The viewer is not used: the reasoner reads descriptions, which the captioner writes."
        )
    needs_remote_vision = is_endpoint_model(settings.reasoner) and settings.reasoner_has_vision
    if needs_remote_vision and not settings.get_model("reasoner").spec.supports_vision:
        raise InputError(
            f'"{settings.reasoner}" does not accept images: name it only as the reasoner.'
        )
    if "rounds" in settings.model_fields_set and route == "plan":
        _logger.warning("Rounds are not used: they apply only to the paper and caid methods.")


def _select_history(state: State, references: list[ImageReference]) -> list[list[str]]:
    """Return the thread's history if its images are unchanged, or the chat's on a first run."""
    if "history" not in state:
        return extract_history(state.get("messages", []))
    image_hashes = [reference["hash"] for reference in references]
    return state["history"] if image_hashes == get_image_hashes(state) else []
