"""The `cvr mcp` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cvr_llm.cli import options
from cvr_llm.cli.server_mode import enter_server_mode


def serve_mcp(
    allow: Annotated[
        list[Path],
        Option("--allow", metavar="DIR...", help="The directories that the assistant may read."),
    ],
    # An option takes one value, so the others of `--allow A B C` arrive as arguments.
    more_directories: Annotated[list[Path] | None, Argument(metavar="", hidden=True)] = None,
    trace: options.Trace = False,
) -> None:
    """Serve local files to an assistant, by MCP over stdio."""
    from cvr_llm.servers.mcp.server import MediaServer

    enter_server_mode([*allow, *(more_directories or [])])
    MediaServer().run()
