"""Tilde expansion in every path parameter. Shells do not expand `--out=~/x.csv` or `"~/x.csv"`."""

from functools import partial
from pathlib import Path
from typing import Any

from typer.core import TyperGroup

from cvr_llm.paths import expand_user

# A `str` parameter holds a path if it has one of these metavars or names.
_PATH_METAVARS = {"FILE", "DIR"}
_PATH_NAMES = {"paths", "images", "target"}


class PathExpandingGroup(TyperGroup):
    """A command group that applies `expand_user` to the path parameters of all its subcommands."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        _add_expansion_callbacks(self)


def _add_expansion_callbacks(command: Any) -> None:
    for parameter in command.params:
        parameter.callback = parameter.callback or _expand_tilde
    for subcommand in getattr(command, "commands", {}).values():
        _add_expansion_callbacks(subcommand)


def _expand_tilde(context: Any, parameter: Any, value: Any) -> Any:
    is_path = parameter.metavar in _PATH_METAVARS or parameter.name in _PATH_NAMES
    match value:
        case list() | tuple():
            return type(value)(map(partial(_expand_tilde, context, parameter), value))
        case Path():
            return Path(expand_user(value))
        case str() if is_path:
            return expand_user(value)
    return value
