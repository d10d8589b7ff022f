"""Switch off the dependencies' telemetry, and control tracing to LangSmith."""

import os

# Each library reads its variable when it is imported or started.
_TELEMETRY_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
}
# LangSmith and LangGraph's server give these different precedence, so all are set together.
TRACING_VARIABLES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


def disable_telemetry() -> None:
    """Opt out of every dependency's telemetry, unless the user has set its variable."""
    for name, value in _TELEMETRY_OPT_OUTS.items():
        if not os.environ.get(name):
            os.environ[name] = value


def set_tracing(enabled: bool) -> None:
    """Override the shell's LangSmith tracing variables. Call this before any graph runs."""
    os.environ.update(dict.fromkeys(TRACING_VARIABLES, "true" if enabled else "false"))
    # LangChain raises an error if this obsolete switch is on while tracing is off.
    os.environ.pop("LANGCHAIN_TRACING", None)


def is_tracing() -> bool:
    """Return whether `set_tracing` enabled tracing."""
    return all(os.environ.get(name) == "true" for name in TRACING_VARIABLES)
