"""The judge graph's input, output and settings."""

from typing import Literal, TypedDict

from pydantic import Field

from cvr_llm.models.settings import RunSettings, ValidatedModel

Verdict = Literal["a", "b", "equal", "inconsistent"]


class JudgeInput(ValidatedModel):
    task: str = Field(pattern=r"\S", description="The question that the descriptions should serve.")
    a: str = Field(pattern=r"\S", description="The first description.")
    b: str = Field(pattern=r"\S", description="The second description.")


class Comparison(TypedDict):
    step: str
    verdict: Verdict
    as_given: Verdict  # with the descriptions in their original order
    swapped: Verdict  # in the swapped order, mapped back to the original "a" and "b"
    reason: str


class JudgeOutput(TypedDict):
    verdict: Verdict
    comparisons: list[Comparison]


class State(JudgeOutput):
    task: str
    a: str
    b: str


class JudgeSettings(RunSettings):
    reasons: bool = Field(default=True, description="Ask for a reason with each verdict. Slower.")
