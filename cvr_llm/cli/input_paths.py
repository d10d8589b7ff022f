"""Expand path arguments: glob patterns, and `sample:NAME` for scikit-image's photographs."""

import glob
import os
from importlib.util import find_spec
from pathlib import Path

from cvr_llm.errors import InputError
from cvr_llm.paths import expand_user

SAMPLES = {
    "astronaut": "astronaut.png",
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "motorcycle": "motorcycle_left.png",
    "rocket": "rocket.jpg",
}


def expand_input_paths(arguments: list[str]) -> list[str]:
    """Return the paths that `arguments` name, with samples resolved and patterns expanded.

    Raises:
        InputError: A sample is unknown, or an argument appears to result from missing quotes.
    """
    if len(arguments) > 1 and (word := next(filter(_is_unquoted_word, arguments), None)):
        raise InputError(
            f'"{word}" does not exist: check the path, and put quotes around a name,'
            " a sentence or a list that has spaces in it."
        )
    return [path for argument in arguments for path in _expand_glob(resolve_sample(argument))]


def _is_unquoted_word(argument: str) -> bool:
    """Return whether `argument` is a bare word that names no file, like `dog` in `-q a dog`."""
    has_path_syntax = any(character in argument for character in "./\\:~")
    return not has_path_syntax and not os.path.lexists(_expand_glob(argument)[0])


def _expand_glob(path: str) -> list[str]:
    """Expand `*` and `?`, which Windows shells do not. Square brackets are literal."""
    if os.path.lexists(path) or not {"*", "?"} & set(path):
        return [path]
    pattern = expand_user(path).replace("[", "[[]")
    return sorted(glob.glob(pattern)) or [path]  # noqa: PTH207 (takes absolute patterns)


def resolve_sample(argument: str) -> str:
    """Return the path of the photograph for `sample:NAME`, and any other argument unchanged."""
    if not argument.startswith("sample:"):
        return argument
    spec = find_spec("skimage")
    file_name = SAMPLES.get(argument.removeprefix("sample:"))
    if not (file_name and spec and spec.origin):
        raise InputError(f'Unknown sample "{argument}": expected one of {", ".join(SAMPLES)}.')
    return str(Path(spec.origin).parent / "data" / file_name)
