"""User-facing exceptions. Each message is one line that names the cause and how to fix it.

They derive from ValueError or RuntimeError, because LangGraph's server hides the message of any
other exception.
"""

from importlib.util import find_spec

_MAX_SUMMARY_LENGTH = 300


class CvrError(Exception):
    """The base class of every exception whose message is written for the user."""


class InputError(CvrError, ValueError):
    """An argument, a setting or the content of a user's text file is invalid."""


class MediaError(CvrError, ValueError):
    """One image, document, video or 3D file cannot be decoded. Other files may still succeed."""


class BadFileError(InputError):
    """A file that the whole call depends on cannot be decoded."""


class ModelError(CvrError, RuntimeError):
    """A model returned no usable reply for one item. Other items may still succeed."""


class OutageError(ModelError):
    """An endpoint was unavailable on every retry. The same request may succeed later."""


class UnparsedError(ModelError):
    """The model replied, but no answer could be parsed from the reply."""


class ToolsUnsupportedError(ModelError):
    """The model or its server does not accept tools."""


class FatalError(CvrError, RuntimeError):
    """No further item can succeed: an invalid API key, no quota, a missing model or a full disk."""


def summarize_error(error: BaseException) -> str:
    """Return the truncated first line of the message of `error`, or its class name if empty."""
    lines = str(error).strip().splitlines()
    return lines[0][:_MAX_SUMMARY_LENGTH] if lines else type(error).__name__


def require_extra(module: str, extra: str) -> None:
    """Raise `FatalError` unless `module`, which the package extra `extra` installs, is present."""
    if find_spec(module) is None:
        raise FatalError(
            f'This needs the "{extra}" extra: run pip install ".[{extra}]" in your cvr-llm clone.'
        )
