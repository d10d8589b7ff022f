"""What every node shares: its return type, and access to the settings of the run."""

from typing import Any

from langgraph.runtime import Runtime

from cvr_llm.models.settings import RunSettings

StateUpdate = dict[str, Any]  # The state keys that a node changes.


def get_settings[S: RunSettings](runtime: Runtime[S], settings_class: type[S]) -> S:
    """Return the run's `context`, or the default settings if it is not a `settings_class`.

    Without a `context` argument, LangGraph passes None, or the context of a parent graph.
    """
    return runtime.context if isinstance(runtime.context, settings_class) else settings_class()
