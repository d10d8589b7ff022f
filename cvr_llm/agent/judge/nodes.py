"""The judge graph's nodes: pairwise LLM-as-a-judge, directly and by Chain-of-Comparison.

Every comparison runs in both orders, and counts only if they agree. This cancels position bias.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from langgraph.runtime import Runtime

from cvr_llm.agent.judge import prompts
from cvr_llm.agent.judge.state import Comparison, JudgeInput, JudgeSettings, State, Verdict
from cvr_llm.agent.runtime import StateUpdate, get_settings
from cvr_llm.models.base import ChatModel
from cvr_llm.models.prompt import Prompt
from cvr_llm.parallel import map_ordered

_MAX_REASON_TOKENS = 48
# The verdict that each of `prompts.VERDICTS` means, in the original and in the swapped order.
_ORIGINAL_VERDICTS: list[Verdict] = ["a", "b", "equal"]
_SWAPPED_VERDICTS: list[Verdict] = ["b", "a", "equal"]


class _StepResult(NamedTuple):
    reply_index: int  # into `prompts.VERDICTS`
    reason: str


def compare_directly(state: State, runtime: Runtime[JudgeSettings]) -> StateUpdate:
    """Compare the descriptions with a single question, as the baseline for the chain."""
    pair, settings = JudgeInput.from_state(state), get_settings(runtime, JudgeSettings)
    return {"comparisons": _compare_both_orders(pair, prompts.DIRECT_COMPARISON, settings)}


def compare_in_steps(state: State, runtime: Runtime[JudgeSettings]) -> StateUpdate:
    """Run the Chain-of-Comparison, which is not shown the direct verdict."""
    pair, settings = JudgeInput.from_state(state), get_settings(runtime, JudgeSettings)
    comparisons = _compare_both_orders(pair, prompts.COMPARISON_STEPS, settings)
    return {"comparisons": [*state["comparisons"], *comparisons]}


def count_votes(state: State) -> StateUpdate:
    """Select the description that won more steps of the chain."""
    # The first comparison is the direct baseline, which has no vote.
    votes = Counter(comparison["verdict"] for comparison in state["comparisons"][1:])
    if votes["inconsistent"] > votes.total() / 2:
        return {"verdict": "inconsistent"}
    if votes["a"] == votes["b"]:
        return {"verdict": "equal"}
    return {"verdict": "a" if votes["a"] > votes["b"] else "b"}


def matches_reference(
    model: ChatModel, question: str, answer: str, references: Sequence[str]
) -> bool:
    """Return whether `model` judges the open `answer` equivalent to any of `references`."""
    reference_list = "\n".join(f"- {reference}" for reference in references)
    text = prompts.GRADE.format(question=question, references=reference_list, answer=answer)
    return model.choose(Prompt(text), ["Yes", "No"]).indices == [0]


def _compare_both_orders(
    pair: JudgeInput, steps: Mapping[str, str], settings: JudgeSettings
) -> list[Comparison]:
    """Run an independent chain per order, since a model would agree with its earlier verdicts."""
    swapped_pair = JudgeInput(task=pair.task, a=pair.b, b=pair.a)
    chains = map_ordered(
        lambda order: _run_chain(order, steps, settings, is_swapped=order is swapped_pair),
        [pair, swapped_pair],
    )
    return list(map(_build_comparison, steps, *chains, strict=True))


def _run_chain(
    pair: JudgeInput, steps: Mapping[str, str], settings: JudgeSettings, *, is_swapped: bool
) -> list[_StepResult]:
    """Each request repeats the earlier results, because a server may truncate a long chat."""
    model = settings.get_model("reasoner")
    results = []
    earlier_results = ""
    for step_number, (step, question) in enumerate(steps.items(), 1):
        text = prompts.COMPARE.format(**dict(pair), earlier=earlier_results, question=question)
        prompt = Prompt(text, assistant_prefix=prompts.VERDICT_PREFIX)
        reply_index = model.choose(prompt, prompts.VERDICTS).indices[0]
        reason = ""
        is_reason_unused = is_swapped and step_number == len(steps)
        if settings.reasons and not is_reason_unused:
            prompt = Prompt(prompts.REASON, history=((text, prompts.VERDICTS[reply_index]),))
            reason = model.generate_text(prompt, _MAX_REASON_TOKENS, one_line=True)
        results.append(_StepResult(reply_index, reason))
        summary = f"{prompts.VERDICT_SENTENCES[reply_index]} {reason}".strip()
        earlier_results += prompts.EARLIER_STEP.format(step=step, question=question, result=summary)
    return results


def _build_comparison(step: str, original: _StepResult, swapped: _StepResult) -> Comparison:
    original_verdict = _ORIGINAL_VERDICTS[original.reply_index]
    swapped_verdict = _SWAPPED_VERDICTS[swapped.reply_index]
    return Comparison(
        step=step,
        verdict=original_verdict if original_verdict == swapped_verdict else "inconsistent",
        as_given=original_verdict,
        swapped=swapped_verdict,
        reason=original.reason,
    )
