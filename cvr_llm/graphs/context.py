"""Collects a run's settings from every place in which LangGraph users put them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime
from pydantic import BaseModel

from cvr_llm.models.settings import RunSettings


def resolve_context(
    settings_class: type[BaseModel], context: Any, configs: Sequence[RunnableConfig]
) -> Any:
    """Return the `context` for a run: an instance of `settings_class`, or its arguments.

    In rising order of precedence, settings come from a parent graph's context, from `configurable`
    and from `context`. A run with its own `context` inherits nothing from a parent.

    Args:
        settings_class: The graph's context schema.
        context: The caller's `context` argument.
        configs: The graph's own config, and then the caller's.
    """
    sources = [config.get("configurable", {}) for config in configs]
    if context is None:
        sources = [_get_parent_context(), ensure_config().get("configurable", {}), *sources]
    values = {}
    for source in sources:
        values |= _select_settings(source, settings_class)
    if isinstance(context, Mapping):
        return values | dict(context)  # The class rejects a key that is not a setting.
    if isinstance(context, settings_class) and values.keys() <= context.model_fields_set:
        return context
    return values | _select_settings(context, settings_class)


def _get_parent_context() -> Any:
    with suppress(RuntimeError):  # Raised outside a runnable.
        return getattr(get_runtime(), "context", None)
    return None


def _select_settings(source: Any, settings_class: type[BaseModel]) -> dict[str, Any]:
    """Return the values of `source` whose names are settings. None selects the default."""
    if isinstance(source, RunSettings):
        source = {name: getattr(source, name) for name in source.model_fields_set}
    elif is_dataclass(source):
        source = {field.name: getattr(source, field.name) for field in fields(source)}
    elif not isinstance(source, Mapping):
        source = getattr(source, "__dict__", {})
    return {
        name: value
        for name, value in source.items()
        if name in settings_class.model_fields and value is not None
    }
