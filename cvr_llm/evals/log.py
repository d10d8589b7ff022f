"""The log in a run's output directory: run.json (the header) and samples.jsonl (the results)."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cvr_llm.citations import Citation
from cvr_llm.errors import FatalError, InputError
from cvr_llm.storage.atomic import check_writable, write_atomically

FORMAT_VERSION = 1
_OUTPUT_FILES = ("samples.jsonl", "metrics.json", "report.html")


class SampleResult(BaseModel):
    """One line of samples.jsonl: the output of one method for one sample. Field names are stored.

    `choice` and `descriptions` use the dataset's order of candidates, `trace` and `citations` the
    shuffled one.
    """

    format: int = FORMAT_VERSION
    method: str
    id: str
    choice: list[int] | None = None  # Candidate indices; for classification, ranked label indices.
    accepted: bool | None = None  # The judge model's verdict on an open answer.
    answer: str | None = None
    confidence: float | None = None
    calibrated: bool | None = None  # None if the solver does not report it.
    explanation: str = ""
    citations: list[Citation] = []
    extracted: dict[str, Any] | None = None  # For extraction, a `FieldRow`.
    scores: list[float] | None = None  # For tagging, one for each label.
    question: str | None = None
    descriptions: list[str] = []
    trace: list[dict[str, Any]] = []
    order: list[int] = []  # The dataset's index of each candidate, in the order shown.
    error: str | None = None
    unparsed: bool = False  # Whether `error` is a reply that could not be parsed as an answer.
    seconds: float = 0.0
    usage: dict[str, int] | None = None  # The reasoning graph's.
    requests: int = 0  # Like `tokens`, this includes the judge and a failed attempt.
    tokens: dict[str, int] = {}

    @property
    def is_answered(self) -> bool:
        return any(value is not None for value in (self.choice, self.accepted, self.extracted))

    @property
    def is_failed(self) -> bool:
        """Whether a resumed run retries the sample. An unparsed reply would only repeat."""
        return bool(self.error) and not self.unparsed

    def to_json_line(self) -> str:
        fields = {"format": FORMAT_VERSION} | self.model_dump(exclude_defaults=True)
        return json.dumps(fields) + "\n"


type ResultsById = Mapping[str, SampleResult]


class RunLog:
    """Reads and writes the log in `directory`."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).absolute()
        self._header_path = self.directory / "run.json"
        self._results_path = self.directory / "samples.jsonl"

    def read_header(self) -> dict[str, Any]:
        """Return the contents of run.json."""
        message = f"{self.directory} has no valid run.json: expected the --out of an evaluation."
        try:
            header: dict[str, Any] = json.loads(self._header_path.read_bytes())
            is_newer_format = header["format"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(message) from error
        if is_newer_format:
            raise FatalError(f"{self._header_path} is from a later release: upgrade cvr-llm.")
        if "plan" not in header:
            raise InputError(message)
        return header

    @contextmanager
    def open_run(self, identity: dict[str, Any], metadata: dict[str, Any]) -> Iterator[None]:
        """Lock the directory, and start a new run in it or resume the existing one.

        Args:
            identity: Header sections that must be unchanged for a run to resume.
            metadata: Header sections that are only recorded.
        """
        from filelock import FileLock, Timeout

        check_writable(self._header_path, ".json")
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.directory / ".lock", timeout=0):
                self._start_or_resume(identity, metadata)
                yield
        except Timeout as error:
            raise InputError(f"Another run is writing to {self.directory}: wait for it.") from error

    def read_results(self) -> dict[str, dict[str, SampleResult]]:
        """Return the latest results by method and sample id. A partial last line is ignored."""
        results: dict[str, dict[str, SampleResult]] = {
            method: {} for method in self.read_header()["settings"]
        }
        if self._results_path.exists():
            with self._results_path.open("rb") as file:
                for line_number, line in enumerate(file, 1):
                    if line.endswith(b"\n") and line.strip():
                        result = self._parse_line(line, line_number)
                        results.setdefault(result.method, {})[result.id] = result
        return results

    def append_result(self, result: SampleResult) -> None:
        """Add a line to samples.jsonl."""
        try:
            with self._results_path.open("a") as file:
                file.write(result.to_json_line())
        except OSError as error:
            raise FatalError(f"Cannot write {self._results_path}: {error.strerror}.") from error

    def replace_results(self, results: Iterable[SampleResult]) -> None:
        """Replace samples.jsonl atomically."""
        with write_atomically(self._results_path) as temp_path, temp_path.open("w") as file:
            file.writelines(result.to_json_line() for result in results)

    def _parse_line(self, line: bytes, line_number: int) -> SampleResult:
        try:
            return SampleResult.model_validate(json.loads(line))
        except ValueError as error:
            raise InputError(
                f"{self._results_path}, line {line_number} is corrupt: delete that line."
            ) from error

    def _start_or_resume(self, identity: dict[str, Any], metadata: dict[str, Any]) -> None:
        if self._header_path.exists():
            header = self.read_header()
            if self._results_path.exists() or (self.directory / "pools").exists():
                self._validate_identity(header, json.loads(json.dumps(identity)))
                self._truncate_partial_line()
                return
        elif any((self.directory / name).exists() for name in _OUTPUT_FILES):
            raise InputError(f"{self.directory} contains other results: choose another --out.")
        with write_atomically(self._header_path) as temp_path:
            header = {"format": FORMAT_VERSION} | identity | metadata
            temp_path.write_text(json.dumps(header, indent=2))

    def _validate_identity(self, header: dict[str, Any], identity: dict[str, Any]) -> None:
        if header.get("code", {}) != identity["code"] or header["prompts"] != identity["prompts"]:
            raise InputError(
                f"{self.directory} was created with other code or prompts: choose another --out."
                " --rescore still reads it."
            )
        for section, values in identity.items():
            stored = header.get(section, {})
            for name in values.keys() | stored.keys():
                if section == "files" and stored.get(name) is None:
                    continue  # The file was missing, so its samples failed and will be retried.
                if values.get(name) != stored.get(name):
                    raise InputError(
                        f"{self.directory} was created with other settings or data"
                        f' ("{name}" differs): choose another --out.'
                    )

    def _truncate_partial_line(self) -> None:
        if self._results_path.exists():
            with self._results_path.open("rb+") as file:
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
