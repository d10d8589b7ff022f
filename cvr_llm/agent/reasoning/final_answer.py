"""The `answer` node, which completes the evidence of every method's prediction."""

from langchain_core.messages import AIMessage

from cvr_llm.agent.reasoning.auto.tool_calls import list_sources, pair_results
from cvr_llm.agent.reasoning.chat import append_turn
from cvr_llm.agent.reasoning.prediction import format_question
from cvr_llm.agent.reasoning.state import State, TraceStep, get_question
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.citations import Citation, create_citation

_EXPLANATIONS = {
    "write_prompt": "The reasoner answered from the captioner's descriptions.",
    "retrieve_exemplars": "The reasoner answered from text alone.",
    "look": "The viewer answered directly from the images.",
    "recognise": "The encoder matched the text with the images.",
    "plan": "The reasoner answered directly from the images.",
}


def finalize_answer(state: State) -> StateUpdate:
    """Fill in missing evidence, and append the answer to the trace, history and messages."""
    evidence = {
        "explanation": state["explanation"] or _explain_method(state),
        "citations": state["citations"] or _cite_examined_inputs(state),
    }
    message = AIMessage(state["answer"], id=_get_message_id(state), response_metadata=evidence)
    return evidence | {
        "descriptions": state["descriptions"] or [""] * len(state["references"]),
        "trace": [TraceStep(step="answer", text=state["answer"])],
        "history": append_turn(state.get("history", []), _format_turn(state), state["answer"]),
        "reply": message,  # The "messages" stream emits it, unless its ID was streamed.
        "messages": [message] if state["in_chat"] else [],
    }


def _format_turn(state: State) -> str:
    """Only the LLM planner can follow a later reference to an option."""
    has_options = state["uses_llm_planner"] and state["options"]
    return format_question(get_question(state)) if has_options else state["question"]


def _explain_method(state: State) -> str:
    results = pair_results(state["tool_rounds"])
    if names := {call["name"]: None for call, result in results if result.status == "success"}:
        return f"The answer is based on the results of {', '.join(names)}."
    return _EXPLANATIONS[state["route"]]


def _cite_examined_inputs(state: State) -> list[Citation]:
    """Cite the picked images, or else the locations that the last tools examined, or else all."""
    if state["route"] == "retrieve_exemplars":  # No model received an image.
        return []
    if state["pick"]:
        return [create_citation(index + 1) for index in state["choice"]]
    for tool_round in reversed(state["tool_rounds"]):
        locations: list[Citation] = []
        for source in list_sources([tool_round]):
            location = source | {"box": None, "text": None} if source["text"] else source
            if location not in locations[-1:]:
                locations.append(location)
        if locations:
            return locations
    return [create_citation(index + 1) for index in range(len(state["references"]))]


def _get_message_id(state: State) -> str | None:
    """Reuse the ID of the streamed reply that holds the answer, so that clients show it once."""
    reply = state["reply"]
    if not reply or any(reply.id == message.id for message in state["messages"]):
        return None
    return reply.id if state["uses_llm_planner"] or state["answer"] in reply.text else None
