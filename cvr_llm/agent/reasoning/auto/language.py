"""Refuses a question that an English-only viewer would answer at random."""

import re

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.prediction import build_open_prediction
from cvr_llm.agent.runtime import StateUpdate
from cvr_llm.errors import UnparsedError
from cvr_llm.models.base import ChatModel
from cvr_llm.models.calibration.profiles import AgentCalibration
from cvr_llm.models.calibration.router import is_english
from cvr_llm.questions import Question

_MAX_CHARACTERS = 400
_QUOTATION = re.compile(r"[\"“„«「][^\"“”«»「」]+[\"“”»」]")
_LETTER = re.compile(r"[^\W\d_]")


def is_language_supported(viewer: ChatModel, calibration: AgentCalibration, question: str) -> bool:
    """Return False if `viewer` needs English, and `question` is not, apart from its quotations."""
    if not (calibration.language_probe and _LETTER.search(question)):
        return True
    if _LETTER.search(_QUOTATION.sub("", question)):
        question = _QUOTATION.sub('"X"', question)
    return is_english(viewer.embed_text(question[-_MAX_CHARACTERS:]), calibration.language_probe)


def refuse_language(question: Question) -> StateUpdate:
    """Return the message that the viewer needs English as the answer to an open question.

    Raises:
        UnparsedError: With that message, if the answer must be an option or an image.
    """
    if not question.is_open:
        raise UnparsedError(prompts.ENGLISH_REQUIRED)
    explanation = "The question was not answered, because it does not seem to be in English."
    return build_open_prediction(prompts.ENGLISH_REQUIRED) | {"explanation": explanation}
