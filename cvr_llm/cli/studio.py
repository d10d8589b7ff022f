"""The `cvr studio` command."""

import json
import logging
import os
import runpy
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from cvr_llm.cli import options
from cvr_llm.cli.server_mode import enter_server_mode
from cvr_llm.errors import require_extra
from cvr_llm.privacy import TRACING_VARIABLES


def _build_environment(trace: bool) -> dict[str, str]:
    tracing = dict.fromkeys(TRACING_VARIABLES, str(trace).lower())
    return tracing | {"LANGGRAPH_NO_VERSION_CHECK": "true", "CVR_SERVER_MODE": "1"}


# The server's MCP endpoint gives these to a model, as the descriptions of its tools.
_GRAPH_DESCRIPTIONS = {
    "reasoning": "Answer a question about images, a PDF or a video, with citations.",
    "recognition": "Classify images, videos or 3D shapes by any labels, with no training.",
    "judge": "Judge which of two image descriptions is more useful for a task.",
    "each": "Ask the same questions about every file in a directory, or extract typed fields.",
    "search": "Find images, PDFs and videos by a description, an example image or printed text.",
}
# The same as the repository's langgraph.json, which an installed package does not have.
CONFIG = {
    "dependencies": ["."],
    "graphs": {
        name: {"path": f"cvr_llm.graphs.{name}:graph", "description": description}
        for name, description in _GRAPH_DESCRIPTIONS.items()
    },
    "http": {
        "app": "cvr_llm.cli.guard:app",
        "cors": {
            "allow_origins": ["https://smith.langchain.com"],
            "allow_methods": ["*"],
            "allow_headers": ["*"],
            "allow_credentials": True,
        },
    },
    "env": _build_environment(trace=False),
}


def studio(
    allow: Annotated[
        list[Path] | None,
        Option("--allow", metavar="DIR", help="A directory that clients may read. Repeatable."),
    ] = None,
    port: Annotated[int, Option("--port", help="On 127.0.0.1.")] = 2024,
    browser: Annotated[
        bool, Option("--browser/--no-browser", help="Open LangGraph Studio.")
    ] = True,
    trace: options.Trace = False,
) -> None:
    """Serve the graphs to LangGraph Studio and the SDK.

    This runs `langgraph dev`.
    """
    from cvr_llm import config
    from cvr_llm.storage.atomic import write_atomically

    require_extra("langgraph_api", "studio")
    enter_server_mode(allow or [], config.get_allowed_directories())
    # The server stores its threads in its working directory.
    working_directory = config.get_data_directory() / "studio"
    with write_atomically(working_directory / "langgraph.json") as temp_path:
        temp_path.write_text(json.dumps(CONFIG | {"env": _build_environment(trace)}))
    if os.environ.get("CVR_HOME"):  # Make it absolute before the working directory changes.
        os.environ["CVR_HOME"] = str(config.get_data_directory().parent)
    os.chdir(working_directory)

    logger = logging.getLogger("cvr_llm")  # Hand the records to the server's own handlers.
    logger.handlers = []
    logger.propagate = True
    # Run in this process, so that killing it stops the server. On Windows, exec would detach.
    sys.argv = ["langgraph", "dev", "--port", str(port), "--no-reload", "--n-jobs-per-worker", "4"]
    if not browser:
        sys.argv.append("--no-browser")
    runpy.run_module("langgraph_cli", run_name="__main__")
