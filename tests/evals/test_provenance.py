from types import ModuleType

from cvr_llm.evals.provenance import collect_prompts


def test_collect_prompts_keeps_repeated_names():
    judge, reasoning = ModuleType("judge"), ModuleType("reasoning")
    vars(judge).update(PREFIX="Verdict:", lowercase="Not a prompt.")
    vars(reasoning).update(PREFIX="Answer:", STEPS=("a", "b"))
    expected = {"PREFIX": "Verdict:", "reasoning.PREFIX": "Answer:", "STEPS": ["a", "b"]}
    assert collect_prompts([judge, reasoning]) == expected
