"""Identify a run by its settings and resources. A run resumes only if these are unchanged."""

import inspect
from collections.abc import Collection, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from cvr_llm import config
from cvr_llm.models import hub
from cvr_llm.models.remote.negotiation import GenerationOptions
from cvr_llm.models.settings import RunSettings
from cvr_llm.models.spec import get_model_name, is_endpoint_model
from cvr_llm.paths import expand_user
from cvr_llm.retrieval.pools.pool import ExemplarPool
from cvr_llm.storage.cache import make_key


def describe_settings(settings: RunSettings, exclude: Collection[str] = ()) -> dict[str, Any]:
    """Return `settings` as JSON values, with the host and generation options of remote models.

    Args:
        settings: The settings of a graph.
        exclude: The names of settings that do not affect the results.
    """
    excluded = {"model", *exclude}  # The roles hold its value.
    values = {name: serialize_setting(value) for name, value in settings if name not in excluded}
    for role in get_args(config.Role):
        if role in values and is_endpoint_model(model := getattr(settings, role)):
            values[f"{role} host"] = config.get_endpoint_config(role, model).host
            values |= asdict(GenerationOptions.from_environment())
    return values


def fingerprint_resources(all_settings: Iterable[RunSettings]) -> dict[str, str]:
    """Return a fingerprint of each model directory and exemplar pool that the settings name.

    Their content can change while their names stay the same.
    """
    fingerprints = {}
    for values in map(dict, all_settings):
        for field in (*get_args(config.Role), "clip", "encoder"):
            model_name = values.get(field)
            if isinstance(model_name, str):
                directory = Path(expand_user(model_name.removeprefix("hf:")))
                if directory.is_dir():
                    fingerprints[model_name] = hub.compute_fingerprint(directory)
        if values.get("pool") and (pool := ExemplarPool(values["pool"])).exists():
            records = [exemplar.model_dump() for exemplar in pool.list_exemplars()]
            fingerprints[f"pool {pool.name}"] = make_key(records)
    return fingerprints


def serialize_setting(value: Any) -> Any:
    """Return `value` as JSON. A chat model, whose fields may hold an API key, is "Class:name"."""
    if isinstance(value, list):
        return list(map(serialize_setting, value))
    if isinstance(value, BaseTool):
        return convert_to_openai_tool(value)["function"]
    if inspect.isroutine(value):  # A tool, before the settings convert it.
        return value.__name__
    if hasattr(value, "invoke"):
        return f"{type(value).__name__}:{get_model_name(value)}"
    return value
