"""Tilde expansion for user-supplied paths."""

import os
from pathlib import Path


def expand_user(path: str | os.PathLike[str]) -> str:
    """Expand a leading `~` or `~user`, and keep the spelling of the rest of `path`.

    Unlike `Path.expanduser`, this never raises, and an existing file such as `~tmp.jpg` or
    `~root` takes precedence over a user of that name.
    """
    text = os.fspath(path)
    if not text.startswith("~"):
        return text
    first_part = Path(text).parts[0]
    if first_part != "~" and os.path.lexists(first_part):
        return text
    return os.path.expanduser(text)  # noqa: PTH111
