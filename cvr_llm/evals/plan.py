"""The options of an evaluation run. The field names are stored in run.json."""

from pathlib import Path
from typing import Any

from pydantic import Field

from cvr_llm.models.settings import ValidatedModel


class Plan(ValidatedModel):
    """Everything that the user chose for a run. `runner.evaluate` documents each field."""

    target: str
    data: str | None = None
    split: str | None = None
    limit: int | None = Field(default=None, ge=1)
    seed: int = 0
    methods: list[str] = []
    baselines: bool = False
    sweep: dict[str, list[Any]] = {}
    settings: dict[str, Any] = {}
    descriptions: str | None = None
    supervised: bool = False
    judge: Any = None


def create_plan(**fields: Any) -> Plan:
    """Validate `fields`, making paths absolute so that the run can be rescored from anywhere."""
    for name in ("target", "data", "descriptions"):
        if value := fields.get(name):
            is_benchmark_name = name == "target" and fields.get("data")
            is_path = Path(value).exists() and not is_benchmark_name
            fields[name] = str(Path(value).resolve() if is_path else value)
    return Plan(**fields)
