"""The `look` tool: visual question answering with the viewer model.

Artifact: for an open question, `logprobs` has one value per token. With `choices`, `choice` is
the index of the best one, and `scores` has a logprob for each if the model reports logprobs.
"""

from dataclasses import replace
from string import ascii_uppercase

import numpy as np
from langchain_core.runnables import RunnableConfig

from cvr_llm.arrays import FloatArray, softmax
from cvr_llm.errors import InputError
from cvr_llm.models.base import ChatModel
from cvr_llm.models.prompt import Prompt
from cvr_llm.parallel import map_ordered
from cvr_llm.tools.context import Region, ToolContext, ToolResult, agent_tool

_MAX_TOKENS = 96
_MULTIPLE_CHOICE_TEMPLATE = "Question: {question}\nChoices:\n{options}\nAnswer with the letter."


@agent_tool
def look(
    image: str,
    question: str,
    config: RunnableConfig,
    region: Region = None,
    choices: list[str] | None = None,
    lettered: bool = True,
    page: int | None = None,
    time: float | None = None,
    high_detail: bool = False,
) -> ToolResult:
    """Ask a vision model one question about a picture or a video. It reads small print badly.

    Args:
        image: The picture's number where pictures are numbered, or "all". Otherwise its path.
        question: What to find out.
        region: A part to zoom into: left, top, right and bottom, each from 0 to 1.
        choices: Answers to choose from, if any.
        lettered: Show the choices as a list. If false, each is weighed as a reply by itself.
        page: One page of a document, from 1. By default, four evenly spaced pages.
        time: One moment of a video, in seconds. By default, four evenly spaced frames.
        high_detail: Look at full resolution, which is slower: for a chart or a screenshot.
    """
    context = ToolContext.from_config(config)
    viewer = context.get_model("viewer")
    images = context.get_images(image, region, page=page, time=time)
    prompt = Prompt(question, tuple(images), context.history, high_detail=high_detail)
    content, artifact = _ask_viewer(viewer, prompt, choices, lettered)
    return content, artifact | {"sources": context.cite_images(image, region, page, time)}


def _ask_viewer(
    viewer: ChatModel, prompt: Prompt, choices: list[str] | None, lettered: bool
) -> ToolResult:
    if not choices:
        reply = viewer.complete_sentences(prompt, _MAX_TOKENS)
        return reply.text, {"logprobs": reply.logprobs}
    if len(choices) > len(ascii_uppercase):
        raise InputError(f"Got {len(choices)} choices: expected at most {len(ascii_uppercase)}.")
    if not viewer.spec.supports_logprobs:
        letters = ascii_uppercase[: len(choices)]
        best = viewer.choose(_build_choice_prompt(prompt, choices), letters).indices[0]
        return choices[best], {"choice": best}
    if lettered:
        scores = _score_letters(viewer, prompt, choices)
    else:
        replies = [choice[:1].upper() + choice[1:] for choice in choices]
        scores = viewer.score_replies(prompt, replies)
    best = int(np.argmax(scores))
    return f"{choices[best]} ({softmax(scores)[best]:.0%})", {"choice": best, "scores": scores}


def _score_letters(viewer: ChatModel, prompt: Prompt, choices: list[str]) -> list[float]:
    """Return the logprob of each choice's letter, averaged over sorted and reversed order.

    This cancels the model's position bias, and makes the order of `choices` irrelevant.
    """

    def score_permutation(permutation: list[int]) -> FloatArray:
        choice_prompt = _build_choice_prompt(prompt, [choices[index] for index in permutation])
        logprobs = viewer.score_replies(choice_prompt, ascii_uppercase[: len(choices)])
        return np.array(logprobs)[np.argsort(permutation)]

    sorted_indices = sorted(range(len(choices)), key=lambda index: choices[index])
    scores = map_ordered(score_permutation, [sorted_indices, sorted_indices[::-1]])
    return list(np.mean(scores, axis=0).tolist())


def _build_choice_prompt(prompt: Prompt, choices: list[str]) -> Prompt:
    options = "\n".join(f"{ascii_uppercase[index]}. {text}" for index, text in enumerate(choices))
    text = _MULTIPLE_CHOICE_TEMPLATE.format(question=prompt.text, options=options)
    return replace(prompt, text=text, assistant_prefix="Answer:", option_texts=tuple(choices))
