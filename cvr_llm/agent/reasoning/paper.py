"""The nodes of the CVR-LLM paper's method. Its ablations are settings of the same nodes.

Context-aware image description (CaID): the reasoner writes a prompt for the captioner, predicts
an answer from the description, and asks a question that refines the prompt for another round.
In-context learning (CVR-ICL): each prediction is given similar solved questions as examples.
"""

import logging
from typing import Literal

from langgraph.runtime import Runtime

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.exemplars import search_pool
from cvr_llm.agent.reasoning.prediction import format_descriptions, predict_answer
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.reasoning.state import State, TraceStep, get_images, get_question
from cvr_llm.agent.runtime import StateUpdate, get_settings
from cvr_llm.documents.frames import count_pages, get_duration
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.prompt import Prompt
from cvr_llm.parallel import map_ordered
from cvr_llm.retrieval.pools.records import Exemplar
from cvr_llm.tools.describe import CAPTION_PROMPT, MAX_CAPTION_TOKENS

_logger = logging.getLogger(__name__)

_MAX_REFINEMENT_TOKENS = 40


def write_prompt(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Write the captioner's first prompt: task-specific with CaID, and otherwise generic."""
    settings = get_settings(runtime, ReasoningSettings)
    prompt = CAPTION_PROMPT
    if settings.is_context_aware:
        reasoner = settings.get_model("reasoner")
        prompt = prompts.WRITE_PROMPT.generate(reasoner, task=_format_task(state))
    trace = [TraceStep(step="prompt", text=prompt)]
    for number, reference in enumerate(state["references"], 1):
        if count_pages(reference) > 1 or get_duration(reference):
            notice = f"The captioner sees one page or frame of image {number}. `auto` reads more."
            _logger.warning(notice)
            trace.append(TraceStep(step="omitted", text=notice))
    return {"prompt": prompt, "trace": trace}


def describe_images(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Caption each image with the current prompt, and append the caption to its description."""
    captioner = get_settings(runtime, ReasoningSettings).get_model("captioner")
    is_first_round = state["rounds_done"] == 0
    max_tokens = MAX_CAPTION_TOKENS if is_first_round else _MAX_REFINEMENT_TOKENS

    def caption_image(image: LazyImage) -> str:
        return captioner.complete_sentences(Prompt(state["prompt"], (image,)), max_tokens).text

    captions = map_ordered(caption_image, get_images(state))
    previous_descriptions = state["descriptions"] or [""] * len(captions)
    descriptions = list(map(_append_caption, previous_descriptions, captions, strict=True))
    if len(captions) > 1:
        captions = [f"{number}. {caption}" for number, caption in enumerate(captions, 1)]
    step = "description" if is_first_round else "second look"
    trace = [TraceStep(step=step, text=caption) for caption in captions]
    return {"descriptions": descriptions, "trace": trace}


def retrieve_exemplars(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Retrieve exemplars for the current descriptions, unless an earlier round found none."""
    settings = get_settings(runtime, ReasoningSettings)
    if not settings.supports_exemplars or (state["rounds_done"] and not state["exemplars"]):
        return {}
    summary, update = search_pool(settings, get_question(state), get_images(state))
    trace = [TraceStep(step="exemplars", text=line) for line in summary.splitlines()]
    return update | {"trace": trace}


def predict(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Let the reasoner answer from the descriptions and the exemplars."""
    reasoner = get_settings(runtime, ReasoningSettings).get_model("reasoner")
    exemplars = [Exemplar.model_validate(record) for record in state["exemplars"]]
    prediction = predict_answer(reasoner, get_question(state), exemplars)
    if route_after_prediction(state) == "answer":
        return prediction
    step = "next guess" if state["rounds_done"] else "first guess"
    return prediction | {"trace": [TraceStep(step=step, text=prediction["answer"])]}


def route_after_prediction(state: State) -> Literal["question", "answer"]:
    """Start another refinement round if any remain."""
    return "question" if state["rounds_done"] < state["rounds"] else "answer"


def write_query(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Let the reasoner ask for a visual detail that would confirm or refute its prediction."""
    descriptions, answer = state["descriptions"], state["answer"]
    if state["pick"]:  # All images get the same prompt, so base it on the selected ones.
        descriptions = [descriptions[index] for index in state["choice"]]
        answer = "This fits best."
    query = prompts.WRITE_QUERY.generate(
        get_settings(runtime, ReasoningSettings).get_model("reasoner"),
        descriptions=format_descriptions(descriptions),
        task=_format_task(state),
        answer=answer,
    )
    return {"query": query, "trace": [TraceStep(step="question", text=query)]}


def refine_prompt(state: State, runtime: Runtime[ReasoningSettings]) -> StateUpdate:
    """Turn the query into the captioner's next prompt."""
    reasoner = get_settings(runtime, ReasoningSettings).get_model("reasoner")
    prompt = prompts.REFINE_PROMPT.generate(
        reasoner, task=_format_task(state), query=state["query"]
    )
    return {
        "prompt": prompt,
        "rounds_done": state["rounds_done"] + 1,
        "trace": [TraceStep(step="revised prompt", text=prompt)],
    }


def _format_task(state: State) -> str:
    return prompts.format_task(state["question"], state["options"])


def _append_caption(description: str, caption: str) -> str:
    return description if caption in description else f"{description} {caption}".strip()
