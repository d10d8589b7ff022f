"""Asks a chat model for the answer to a question, from images or from their descriptions.

A prediction is a state update with the keys `answer`, `choice` and `confidence`.
"""

import json
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.arrays import softmax
from cvr_llm.documents.fields.evidence import FieldEvidence
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.base import ChatModel
from cvr_llm.models.local.streaming import stream_replies
from cvr_llm.models.prompt import ChatHistory, Prompt
from cvr_llm.parallel import map_ordered
from cvr_llm.questions import Question
from cvr_llm.retrieval.pools.records import Exemplar

TRUNCATION_MARK = " [truncated at the token limit]"
_MAX_ANSWER_TOKENS = 80
_TEMPLATES = {"open": prompts.OPEN, "choose": prompts.CHOOSE, "pick": prompts.PICK}


def predict_answer(
    model: ChatModel,
    question: Question,
    exemplars: Sequence[Exemplar] = (),
    images: Sequence[LazyImage] = (),
    history: ChatHistory = (),
) -> StateUpdate:
    """Return the prediction of `model` for `question`.

    Args:
        model: Any chat model. It needs vision only if there are `images`.
        question: The question, whose `descriptions` are included in the prompt.
        exemplars: Few-shot examples, most similar first.
        images: The images to show the model.
        history: Earlier turns of the chat.
    """
    exemplars = exemplars[::-1]  # The most similar one goes next to the question.
    if question.pick and model.spec.supports_logprobs:
        return predict_from_logits(question, _score_images(model, question, exemplars, images))
    turns = [(format_question(exemplar), _format_reply(exemplar)) for exemplar in exemplars]
    if question.is_open:
        prompt = Prompt(format_question(question), tuple(images), (*turns, *history))
        with stream_replies():
            reply = model.complete_sentences(prompt, _MAX_ANSWER_TOKENS)
        return build_open_prediction(reply.text + TRUNCATION_MARK * reply.truncated)
    choice_count = question.pick or 1
    prompt = Prompt(
        format_question(question),
        tuple(images),
        (*turns, *history),
        prompts.ANSWER_PREFIX,
        option_texts=tuple(question.options),
        min_choices=choice_count,
    )
    choice = model.choose(prompt, get_candidate_labels(question), choice_count)
    return build_choice_prediction(question, choice.indices, choice.probabilities)


def predict_from_logits(question: Question, logits: ArrayLike) -> StateUpdate:
    """Return the prediction that selects the highest of `logits` [candidates]."""
    top_indices = np.argsort(-np.asarray(logits), kind="stable")[: question.pick or 1]
    return build_choice_prediction(question, top_indices.tolist(), softmax(logits).tolist())


def build_open_prediction(answer: str, confidence: float | None = None) -> StateUpdate:
    """Return the prediction for a free-text answer."""
    return {"answer": answer, "choice": [], "confidence": confidence}


def build_structured_prediction(
    values: Any, response: Any, evidence: dict[str, FieldEvidence]
) -> StateUpdate:
    """Return the prediction for JSON `values`, whose validated form is `response`.

    Its confidence is the lowest of any field.
    """
    fields = evidence.values()
    confidences = [field["confidence"] for field in fields if field["confidence"] is not None]
    answer = json.dumps(values, ensure_ascii=False)
    return build_open_prediction(answer, min(confidences, default=None)) | {
        "structured_response": response,
        "field_evidence": evidence,
        "citations": [field["citation"] for field in fields if field["citation"]],
    }


def build_choice_prediction(
    question: Question, indices: list[int], probabilities: list[float] | None = None
) -> StateUpdate:
    """Return the prediction that selects `indices`, with their total probability as confidence."""
    choice = sorted(indices)
    confidence = min(1.0, sum(probabilities[index] for index in choice)) if probabilities else None
    return {"answer": format_choice(question, choice), "choice": choice, "confidence": confidence}


def format_choice(question: Question, choice: Sequence[int]) -> str:
    """Return the answer text for the options or images at the indices `choice`."""
    if question.options:
        return ", ".join(question.options[index] for index in choice)
    return ", ".join(f"picture {index + 1}" for index in choice)


def format_descriptions(descriptions: Sequence[str]) -> str:
    """Return a prompt line for each description, numbered if there are several."""
    if len(descriptions) == 1:
        return f"Picture: {descriptions[0]}\n"
    return "".join(f"Picture {number}: {text}\n" for number, text in enumerate(descriptions, 1))


def format_question(question: Question) -> str:
    """Return the prompt text for `question`, with its descriptions and lettered options."""
    options = [f"{ascii_uppercase[index]}. {text}" for index, text in enumerate(question.options)]
    return _TEMPLATES[question.answer_format].format(
        descriptions=format_descriptions(question.descriptions),
        question=question.question,
        options="\n".join(options),
        count=question.pick,
    )


def get_candidate_labels(question: Question) -> list[str]:
    """Return what the model replies to select each candidate: image numbers or option letters."""
    if question.pick:
        return [str(number) for number in range(1, len(question.visual_inputs) + 1)]
    return list(ascii_uppercase[: len(question.options)])


def _format_reply(exemplar: Exemplar) -> str:
    labels = ", ".join(get_candidate_labels(exemplar)[index] for index in exemplar.choice)
    return f"{prompts.ANSWER_PREFIX} {labels}" if labels else exemplar.answer


def _score_images(
    model: ChatModel, question: Question, exemplars: Sequence[Exemplar], images: Sequence[LazyImage]
) -> list[float]:
    """Return each image's log-odds of "Yes". A small model cannot compare many in one prompt."""
    turns = tuple(turn for exemplar in exemplars for turn in _build_yes_no_turns(exemplar))

    def score_image(index: int) -> float:
        text = _format_yes_no_question(question, index)
        prompt = Prompt(text, tuple(images[index : index + 1]), turns)
        yes_logprob, no_logprob = model.score_replies(prompt, ["Yes", "No"])
        return yes_logprob - no_logprob

    return map_ordered(score_image, range(len(question.visual_inputs)))


def _format_yes_no_question(question: Question, image_index: int) -> str:
    descriptions = format_descriptions(question.descriptions[image_index : image_index + 1])
    return prompts.PICK_YES_NO.format(question=question.question, descriptions=descriptions)


def _build_yes_no_turns(exemplar: Exemplar) -> list[tuple[str, str]]:
    """Return one positive and one negative few-shot example from a pick exemplar."""
    if not exemplar.pick:
        return []
    positives = exemplar.choice
    negatives = [index for index in range(len(exemplar.visual_inputs)) if index not in positives]
    return [
        (_format_yes_no_question(exemplar, index), "Yes" if index in positives else "No")
        for index in sorted([*positives[:1], *negatives[:1]])
    ]
