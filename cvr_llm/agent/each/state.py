"""The `each` graph's input, settings, state and output."""

from typing import Any, NotRequired, Self, TypedDict

from pydantic import Field, field_validator, model_validator

from cvr_llm.agent.each.field_rows import EXTRACTION_QUESTION, FieldRow
from cvr_llm.agent.each.fields import build_field_schema
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.agent.reasoning.state import ReasoningInput
from cvr_llm.citations import Citation
from cvr_llm.classification.schemas import normalize_path_inputs
from cvr_llm.models.settings import ValidatedModel


class EachInput(ValidatedModel):
    paths: list[str] = Field(min_length=1, description="Files, and directories to search.")
    questions: list[str] = Field(default=[], description="The questions to ask about each file.")
    options: list[str] = Field(
        default=[], description="Answers to choose from, for every question. Empty: open questions."
    )
    response_format: dict[str, Any] | None = Field(
        default=None, description="The fields to extract: a JSON Schema, or a Pydantic class."
    )
    out: str | None = Field(
        default=None,
        description="Write the rows to this .csv, .jsonl or .parquet file instead of the output.",
    )

    @field_validator("questions", mode="before")
    @classmethod
    def _wrap_single_question(cls, questions: Any) -> Any:
        return [questions] if isinstance(questions, str) else questions

    @model_validator(mode="after")
    def _validate_questions(self) -> Self:
        """Apply the reasoning graph's validation, and remove duplicate questions."""
        if self.response_format is not None:
            if len(self.questions) > 1 or self.options:
                raise ValueError("`response_format` takes at most one question, and no options")
            self.response_format = build_field_schema(self.response_format)
            self.questions = self.questions or [EXTRACTION_QUESTION]
        if not self.questions:
            raise ValueError("Expected `questions` or `response_format`")
        validated = [
            ReasoningInput(images=["placeholder"], question=question, options=self.options).question
            for question in self.questions
        ]
        self.questions = list(dict.fromkeys(validated))
        return self


def normalize_input(inputs: dict[str, Any]) -> dict[str, Any]:
    """Replace path objects and a Pydantic class with values that a checkpointer can store."""
    definitions = inputs["response_format"]
    schema = None if definitions is None else build_field_schema(definitions)
    return normalize_path_inputs(inputs) | {"response_format": schema}


class EachSettings(ReasoningSettings):
    ray: str | None = Field(
        default=None, description="The Ray cluster that processes the files. A server rejects it."
    )

    @model_validator(mode="after")
    def _reject_pool_with_ray(self) -> Self:
        if self.ray and self.pool:
            raise ValueError("Ray workers cannot read a local pool: set either `ray` or `pool`")
        return self


class AnswerRow(TypedDict):
    """The columns of a CSV or Parquet table of answers."""

    path: str
    question: str | None  # None in an unreadable file's single row, if there are several questions
    answer: str | None
    confidence: float | None
    error: str | None


class CitedAnswerRow(AnswerRow):
    calibrated: bool  # whether `confidence` is a measured probability
    explanation: str
    citations: list[Citation]


type Row = CitedAnswerRow | FieldRow


class EachSummary(TypedDict):
    files: int
    failed: int  # the number of files with an error in any row
    first_errors: list[str]
    uncalibrated: int  # the number of files with a confidence that is not a measured probability
    unsure: NotRequired[int]  # extracted values under `UNSURE_THRESHOLD`, if any was measured


class EachOutput(TypedDict):
    answers: list[Row]
    summary: EachSummary


class EachState(EachOutput):
    paths: list[str]
    questions: list[str]
    options: list[str]
    response_format: dict[str, Any] | None
    out: str | None
    files: list[str]
