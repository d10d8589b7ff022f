"""Turn on the guards that `cvr studio` and `cvr mcp` share."""

import os
from collections.abc import Sequence
from pathlib import Path

from cvr_llm.errors import InputError


def enter_server_mode(allowed_paths: Sequence[Path], inherited_paths: Sequence[Path] = ()) -> None:
    """Restrict this process and its children to the default models, and to some paths.

    Args:
        allowed_paths: The values of `--allow`, which must exist.
        inherited_paths: Other absolute paths to allow.
    """
    entries = [str(path.resolve()) for path in allowed_paths]
    for path, entry in zip(allowed_paths, entries, strict=True):
        if not path.exists():
            raise InputError(f"Invalid --allow '{path}': the path does not exist.")
        if os.pathsep in entry or entry != entry.strip():  # It would be parsed as other paths.
            raise InputError(
                f"Invalid --allow '{entry}': expected no '{os.pathsep}' and no trailing space."
            )
    os.environ["CVR_SERVER_MODE"] = "1"
    os.environ["CVR_ALLOWED_DIRS"] = os.pathsep.join([*map(str, inherited_paths), *entries])
