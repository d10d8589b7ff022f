"""Learns which request parameters a model accepts from its server's errors, not from its name."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from cvr_llm import config
from cvr_llm.errors import ModelError
from cvr_llm.models.remote.errors import (
    RESPONSES_API_REQUIRED,
    BadRequestError,
    ReasoningTruncatedError,
)

Parameters = dict[str, Any]

_DEFAULT_MAX_TOKENS = 1500
_REASONING_MAX_TOKENS = 16_000
# vLLM and OpenRouter also reject a limit that leaves too little of the context for the prompt.
_TOKEN_LIMIT_PATTERN = r"max\w*tokens|\d (output tokens|in the (completion|output))"
# A pattern for each parameter that matches the server errors about it. The first match wins.
# "chat_completions", "user_after_tool", "streaming" and "detail" are not fields of the request
# body but properties of the request, which `Provider.prepare_request` applies.
_ERROR_PATTERNS = {
    "chat_completions": RESPONSES_API_REQUIRED.pattern,
    "user_after_tool": r"role 'user' after role 'tool'",
    "temperature": "temperature",
    "max_tokens": _TOKEN_LIMIT_PATTERN,
    "max_completion_tokens": _TOKEN_LIMIT_PATTERN,
    "include": "encrypted.content",
    "reasoning_effort": "effort|reasoning|think",
    "streaming": r"\bstream",
    "detail": r"\bdetail\b",
    "response_format": "",  # Matches any error: servers' messages about it vary too much.
}


@dataclass(frozen=True)
class GenerationOptions:
    """The user's generation options. Field names are stored in cache keys and evaluation logs."""

    max_tokens: int | None
    effort: str | None

    @classmethod
    def from_environment(cls) -> GenerationOptions:
        """Read CVR_MAX_TOKENS and CVR_EFFORT."""
        return cls(
            max_tokens=int(config.get_env_number("CVR_MAX_TOKENS", 0)) or None,
            effort=os.environ.get("CVR_EFFORT", "").strip().lower() or None,
        )


@dataclass(frozen=True)
class _Adjustments:
    """Differences from the default request."""

    rejected_parameters: frozenset[str] = frozenset()
    raise_token_limit: bool = False
    disable_reasoning: bool = False


class ParameterNegotiator:
    """Adjusts one model's request parameters until its server accepts them.

    Args:
        model_name: For warnings.
        long_replies: Whether to start with the token limit that a reasoning model needs.
    """

    def __init__(self, model_name: str, *, long_replies: bool = False) -> None:
        self._model_name = model_name
        self._learned = _Adjustments(raise_token_limit=long_replies)

    def negotiate[T](
        self,
        send: Callable[[Parameters], T],
        options: GenerationOptions | None,
        overrides: Parameters,
    ) -> T:
        """Call `send` with adjusted parameters until it succeeds or no adjustment remains.

        Adjustments that lead to success also apply to later calls.

        Args:
            send: Sends one request with the given parameters.
            options: The user's token limit and reasoning effort. None sends only `overrides`.
            overrides: Further parameters of this request. None values are omitted.

        Returns:
            The result of `send`.
        """
        adjustments = self._learned
        attempted: list[Parameters] = []
        final_error: ModelError | None = None
        while (parameters := _build_parameters(options, overrides, adjustments)) not in attempted:
            attempted.append(parameters)
            try:
                response = send(parameters)
            except BadRequestError as error:
                if name := _find_rejected_parameter(error.server_message, parameters):
                    rejected = adjustments.rejected_parameters | {name}
                    adjustments = replace(adjustments, rejected_parameters=rejected)
                # If a remedy for truncation is rejected, the truncation is the cause to report.
                if not isinstance(final_error, ReasoningTruncatedError):
                    final_error = error
            except ReasoningTruncatedError as error:
                if adjustments.raise_token_limit or (options and options.max_tokens):
                    adjustments = replace(adjustments, disable_reasoning=True)
                else:
                    adjustments = replace(adjustments, raise_token_limit=True)
                final_error = error
            else:
                self._record_success(adjustments, options or GenerationOptions(None, None))
                return response
        assert final_error
        raise final_error

    def _record_success(self, adjustments: _Adjustments, options: GenerationOptions) -> None:
        """Keep `adjustments` for later calls, and warn about rejected `options`.

        `disable_reasoning` is not kept, because the next prompt may need less reasoning.
        """
        previous = self._learned
        self._learned = _Adjustments(
            previous.rejected_parameters | adjustments.rejected_parameters,
            previous.raise_token_limit or adjustments.raise_token_limit,
        )
        newly_rejected = adjustments.rejected_parameters - previous.rejected_parameters
        for name, variable, value in [
            ("reasoning_effort", "CVR_EFFORT", options.effort),
            ("max_completion_tokens", "CVR_MAX_TOKENS", options.max_tokens),
        ]:
            if value and name in newly_rejected:
                logging.getLogger(__name__).warning(
                    "%s rejects %s=%s, so requests omit it.", self._model_name, variable, value
                )


def _build_parameters(
    options: GenerationOptions | None, overrides: Parameters, adjustments: _Adjustments
) -> Parameters:
    rejected = adjustments.rejected_parameters
    # Ollama ignores `max_completion_tokens` without an error, so `max_tokens` is tried first.
    limit_name = "max_completion_tokens" if "max_tokens" in rejected else "max_tokens"
    default_limit = _REASONING_MAX_TOKENS if adjustments.raise_token_limit else _DEFAULT_MAX_TOKENS
    default_effort = "none" if adjustments.disable_reasoning else None
    parameters: Parameters = {}
    if options:
        parameters = {
            "temperature": 0,
            limit_name: options.max_tokens or default_limit,
            "reasoning_effort": options.effort or default_effort,
        }
    return {
        name: value
        for name, value in (parameters | overrides).items()
        if value is not None and name not in rejected
    }


def _find_rejected_parameter(server_message: str, parameters: Parameters) -> str | None:
    for name, pattern in _ERROR_PATTERNS.items():
        if name in parameters and re.search(pattern, server_message, re.I):
            return name
    return None
