"""Conversational question rewriting: "What colour is it?" becomes "What colour is the spoon?".

A small vision model ignores earlier turns, and the question router receives none.
"""

import re

from cvr_llm.agent.reasoning import prompts
from cvr_llm.models.base import ChatModel
from cvr_llm.models.prompt import Prompt

_MAX_QUESTION_WORDS = 16  # A longer question is assumed to be self-contained.
_MAX_TOKENS = 28


def rewrite_follow_up(model: ChatModel, previous_turn: list[str], question: str) -> str:
    """Return a self-contained form of `question`, or `question` if there is no valid rewrite.

    Args:
        model: A local model, which can continue an assistant prefix.
        previous_turn: The previous question and its answer.
        question: The follow-up question.
    """
    if len(_tokenize(question)) > _MAX_QUESTION_WORDS:
        return question
    context = " ".join(" ".join(previous_turn).split())
    prefix = prompts.REWRITE_EXAMPLES.format(before=context, question=question)
    examples, _, _ = prompts.REWRITE_EXAMPLES.partition("{before}")
    prompt = Prompt(prompts.REWRITE_INSTRUCTION, assistant_prefix=prefix, constant_prefix=examples)
    reply = model.complete(prompt, _MAX_TOKENS, one_line=True)
    rewrite = reply.text.removeprefix(prefix).strip()
    return rewrite if is_valid_rewrite(rewrite, question, context) else question


def is_valid_rewrite(rewrite: str, question: str, context: str) -> bool:
    """Return whether `rewrite` only resolves the references of `question` from `context`.

    It may drop the first word and one other, and its longest added word must occur in `context`.
    """
    rewrite_words, question_words = _tokenize(rewrite), _tokenize(question)
    added_words = [word for word in rewrite_words if word not in question_words]
    dropped_words = [word for word in question_words[1:] if word not in rewrite_words]
    if not added_words or len(dropped_words) > 1 or set(rewrite_words).isdisjoint(question_words):
        return False
    return max(added_words, key=len) in _tokenize(context)


def _tokenize(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
