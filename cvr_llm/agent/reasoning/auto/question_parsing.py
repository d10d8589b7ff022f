"""Extracts the subject and the direction from a question, by scoring replies with the viewer."""

import re
from itertools import pairwise

import numpy as np

from cvr_llm.agent.reasoning import prompts
from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.arrays import FloatArray
from cvr_llm.models.prompt import Prompt

_MAX_WORDS = 30


def extract_subject(context: PlannerContext) -> str:
    """Return the unigram or bigram of the question that most probably names its subject."""
    question = context.question.question
    words = re.findall(r"[\w'-]+", question)[-_MAX_WORDS:]
    spans = [*words, *map(" ".join, pairwise(words))] or [question]
    examples = tuple(
        (prompts.EXTRACT_SUBJECT.format(question=example), reply)
        for example, reply in prompts.SUBJECT_EXAMPLES.items()
    )
    text = prompts.EXTRACT_SUBJECT.format(question=question)
    prompt = Prompt(text, history=examples, assistant_prefix="The")
    logprobs = context.viewer.score_replies(prompt, [f"{span}." for span in spans])
    return spans[np.argmax(logprobs)]


def extract_direction(context: PlannerContext, text: str) -> FloatArray:
    """Return the log-odds [2] that `text` means right against left, and bottom against top."""
    prompt = Prompt(prompts.EXTRACT_DIRECTION.format(text=text), assistant_prefix="The")
    directions = ["left", "right", "top", "bottom"]
    left, right, top, bottom = context.viewer.score_replies(prompt, directions)
    return np.array([right - left, bottom - top])
