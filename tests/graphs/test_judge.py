import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from cvr_llm.graphs.judge import builder, graph
from tests.fakes import ScriptedChatModel, generate_default_reply
from tests.helpers import SMALL_REASONER

PAIR = {"task": "Why is it odd?", "a": "A plane.", "b": "A plane takes off from a motorway."}


def test_consistent_preference_wins_all_steps():
    checkpointed_graph = builder.compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    result = checkpointed_graph.invoke(
        PAIR, thread, context={"reasoner": ScriptedChatModel(script=generate_default_reply)}
    )
    assert result["verdict"] == "b"
    assert [comparison["verdict"] for comparison in result["comparisons"]] == ["b"] * 5
    assert all(comparison["reason"] for comparison in result["comparisons"])


@pytest.mark.parametrize("reasons", [True, False])
def test_steps_see_only_earlier_steps_of_same_order(reasons):
    def generate_reply(text):
        if "Answer A, B or Equal" in text:
            return generate_default_reply(text)
        return f"Reason {next(numbers)}."

    numbers, model = iter(range(99)), ScriptedChatModel(script=generate_reply)
    result = graph.invoke(PAIR, context={"reasoner": model, "reasons": reasons})
    requests = [call[0].text for call in model.calls if len(call) == 1]
    chain_reasons = []
    for first_description, better in [(PAIR["a"], "B"), (PAIR["b"], "A")]:
        chain = [text for text in requests if f"Description A: {first_description}\n" in text]
        earlier_verdicts = [re.findall(r"(\w) is better", text) for text in chain]
        assert earlier_verdicts == [[better] * step_count for step_count in (0, 0, 1, 2, 3)]
        chain_reasons.append(re.findall(r"Reason \d+\.", chain[-1]))
    assert chain_reasons[0] == [
        comparison["reason"] for comparison in result["comparisons"][1:4] if reasons
    ]
    assert len({*chain_reasons[0], *chain_reasons[1]}) == 6 * reasons


def test_position_bias_is_inconsistent():
    result = graph.invoke(PAIR, context={"reasoner": ScriptedChatModel(script=lambda _: "A")})
    assert result["verdict"] == "inconsistent"


def test_identical_descriptions_have_no_winner():
    result = graph.invoke(PAIR | {"b": PAIR["a"]}, context={"reasoner": SMALL_REASONER})
    assert {comparison["verdict"] for comparison in result["comparisons"]} <= {
        "equal",
        "inconsistent",
    }
