"""Group a command's options in `--help` by their `rich_help_panel`, as plain text.

Typer draws panels only in its Rich mode, which also parses help strings as markup, wraps usage
errors in a box, and is slower to import.
"""

from functools import partial
from typing import Any

from typer import Option
from typer.core import TyperArgument, TyperCommand

_PANEL_ORDER = ("Arguments", "Options", "Output", "Media", "Models", "Paper methods", "Performance")

OutputOption = partial(Option, rich_help_panel="Output")
MediaOption = partial(Option, rich_help_panel="Media")
ModelOption = partial(Option, rich_help_panel="Models", metavar="MODEL")
PaperOption = partial(Option, rich_help_panel="Paper methods")
PerformanceOption = partial(Option, rich_help_panel="Performance")


class PanelCommand(TyperCommand):
    """A command whose help has a section for each panel, in the order of `_PANEL_ORDER`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows_by_panel: dict[str, list[tuple[str, str]]] = {panel: [] for panel in _PANEL_ORDER}
        for parameter in self.get_params(ctx):
            default_panel = "Arguments" if isinstance(parameter, TyperArgument) else "Options"
            panel = getattr(parameter, "rich_help_panel", None) or default_panel
            if row := parameter.get_help_record(ctx):
                rows_by_panel.setdefault(panel, []).append(row)
        for panel, rows in rows_by_panel.items():
            if rows:
                with formatter.section(panel):
                    formatter.write_dl(rows)
