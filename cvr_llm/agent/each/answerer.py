"""Answer the questions about a batch of files, in this process or on a Ray worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args
from uuid import uuid4

from PIL import Image

from cvr_llm import config
from cvr_llm.agent.each.field_rows import build_field_row, create_empty_row
from cvr_llm.agent.each.state import CitedAnswerRow, EachSettings, Row
from cvr_llm.documents.fields.schema import JsonSchema
from cvr_llm.errors import BadFileError, MediaError, ModelError, OutageError, UnparsedError
from cvr_llm.indexing.indexer import HashedFile
from cvr_llm.media.lazy_image import LazyImage
from cvr_llm.models.prompt import Prompt
from cvr_llm.parallel import map_ordered
from cvr_llm.storage import file_hashes

type InvokeReasoning = Callable[[dict[str, Any], EachSettings], dict[str, Any]]


@dataclass(frozen=True)
class FileAnswerer:
    """Runs the reasoning graph once for each file and question. It is picklable."""

    invoke_reasoning: InvokeReasoning
    settings: EachSettings
    questions: list[str]
    options: list[str]
    schema: JsonSchema | None  # If set, there is one question, and its row is a `FieldRow`.

    @property
    def file_concurrency(self) -> int:
        """The number of files to process concurrently: `CVR_CONCURRENCY` / the question count."""
        return max(1, config.get_concurrency() // len(self.questions))

    def answer_files(self, files: Sequence[HashedFile]) -> list[list[Row] | MediaError]:
        """Return each file's rows, or an error if it no longer has its content hash.

        Raises:
            OutageError: A remote model's server is down.
        """
        return map_ordered(self._answer_file, files, self.file_concurrency)

    def make_file_error_rows(self, path: str, error: object) -> list[Row]:
        """Return the single row of a file that is unreadable."""
        question = self.questions[0] if len(self.questions) == 1 else None
        return [self._make_error_row(path, question, error)]

    def _answer_file(self, file: HashedFile) -> list[Row] | MediaError:
        path, content_hash = file
        try:
            file_hashes.check_unchanged(path, content_hash)
            rows = self._answer_questions(path)
            file_hashes.check_unchanged(path, content_hash)
        except MediaError as error:
            return error
        return rows

    def _answer_questions(self, path: str) -> list[Row]:
        """Ask concurrently, so that a local model encodes the image once for all questions."""
        try:
            return map_ordered(
                lambda question: self._answer_question(path, question), self.questions
            )
        except BadFileError as error:
            return self.make_file_error_rows(path, str(error).removeprefix(f"{path}: "))
        except MediaError as error:
            return self.make_file_error_rows(path, error)

    def _answer_question(self, path: str, question: str) -> Row:
        inputs = {"images": [path], "question": question, "options": self.options}
        try:
            output = self.invoke_reasoning(inputs | {"response_format": self.schema}, self.settings)
        except ModelError as error:
            if not isinstance(error, UnparsedError):
                _check_server_health(self.settings)
            return self._make_error_row(path, question, error)
        if self.schema:
            return build_field_row(path, self.schema, output)
        confidence = output["confidence"]
        return CitedAnswerRow(
            path=path,
            question=question,
            answer=output["answer"],
            confidence=None if confidence is None else round(confidence, 4),
            error=None,
            calibrated=output["calibrated"],
            explanation=output["explanation"],
            citations=output["citations"],
        )

    def _make_error_row(self, path: str, question: str | None, error: object) -> Row:
        if self.schema:
            return create_empty_row(path, self.schema, str(error))
        return CitedAnswerRow(
            path=path,
            question=question,
            answer=None,
            confidence=None,
            error=str(error),
            calibrated=False,
            explanation="",
            citations=[],
        )


def _check_server_health(settings: EachSettings) -> None:
    """Raise OutageError if a remote model fails on a trivial request too.

    This distinguishes an outage, which stops the run, from a file that always fails on the server.
    """
    blank_image = LazyImage.from_image("blank", Image.new("RGB", (64, 64), "white"))
    for role in get_args(config.Role):
        model = settings.get_model(role)
        if model.spec.provider == "hf":
            continue
        text = f"This is test {uuid4().hex[:8]}. Say OK."  # The random part bypasses the cache.
        images = () if role == "reasoner" else (blank_image,)
        try:
            model.generate_text(Prompt(text, images), 8)
        except ModelError as error:
            raise OutageError(f"{error} The same call will then resume.") from error
