"""The sections of run.json that record how a run was produced."""

import json
import platform
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

from cvr_llm import config
from cvr_llm.agent.run_identity import describe_settings, fingerprint_resources, serialize_setting
from cvr_llm.errors import MediaError
from cvr_llm.evals.plan import Plan
from cvr_llm.evals.task import Task
from cvr_llm.media.files import compute_content_hash
from cvr_llm.models.settings import RunSettings
from cvr_llm.storage.versions import VERSIONS

_PACKAGES = ("cvr-llm", "langgraph", "torch", "transformers", "open-clip-torch", "onnxruntime")


def build_identity(
    plan: Plan, task: Task[Any], variants: Mapping[str, RunSettings | None]
) -> dict[str, Any]:
    """Return the sections that must be unchanged for a run to resume.

    Args:
        plan: The options of the run.
        task: The task, with its dataset reduced to the test set.
        variants: The graph settings of each variant, or None for one that runs no graph.
    """
    paths = dict.fromkeys([*task.dataset.get_media_paths(), plan.descriptions])  # Deduplicated.
    graph_settings = [settings for settings in variants.values() if settings]
    return {
        "plan": json.loads(json.dumps(dict(plan), default=serialize_setting)),
        "settings": {
            name: settings and describe_settings(settings) for name, settings in variants.items()
        },
        "contents": {"items": task.dataset.compute_fingerprint()}
        | fingerprint_resources(graph_settings),
        "files": {path: _hash_file(Path(path)) for path in paths if path},
        "prompts": collect_prompts(task.solver.prompt_modules) if graph_settings else {},
        "code": dict(VERSIONS) if graph_settings else {},
    }


def build_metadata() -> dict[str, Any]:
    """Return the sections that may change when a run resumes: time, versions and device."""
    package_versions = {package: version(package) for package in _PACKAGES}
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()} | package_versions,
        "device": config.get_device_name(),
    }


def collect_prompts(modules: Iterable[ModuleType]) -> dict[str, Any]:
    """Return the upper-case constants of `modules` as JSON values. Repeated names are qualified."""
    prompts = {}
    for module in modules:
        for name, value in vars(module).items():
            if name.isupper():
                key = f"{module.__name__}.{name}" if name in prompts else name
                prompts[key] = json.loads(json.dumps(value, default=vars))
    return prompts


def _hash_file(path: Path) -> str | None:
    try:
        return compute_content_hash(path)[:16]
    except MediaError:
        return None
