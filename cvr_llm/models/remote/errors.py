"""Classifies the errors of every provider's client: retry, fail one item, or abort the run."""

import json
import re
from typing import Any

from langchain_core import exceptions
from langchain_core.messages import AIMessage

from cvr_llm.config import EndpointConfig
from cvr_llm.errors import (
    CvrError,
    FatalError,
    ModelError,
    OutageError,
    ToolsUnsupportedError,
    summarize_error,
)

RESPONSES_API_REQUIRED = re.compile(r"v1/responses|responses api|tools with reasoning_effort", re.I)
_INVALID_KEY = re.compile(
    r"(valid|incorrect).api.key|api.key.(not.valid|invalid|expired)|resolve authentication", re.I
)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance")
_MODERATION = re.compile(r"moderat|flagged|guardrail|safety|content.(filter|policy)", re.I)
_TOOLS_UNSUPPORTED = re.compile(
    r"--enable-auto-tool-choice|requires --jinja"  # vLLM, llama.cpp
    r"|support (tools|tool (use|call)|function call)"
    r"|(tools|tool use|tool calling|function calling)\W{1,2}(is|are) not (supported|enabled)"
    r"|(unknown|unexpected|unrecognized|unsupported|not permitted).{0,40}\btools\b",
    re.I,
)
_CONNECTION_ERRORS = {"ConnectionError", "ConnectError", "APIConnectionError", "ClientOSError"}
# Local servers accept keys such as "x". Redacting those would corrupt the message.
_MIN_REDACTED_KEY_LENGTH = 8


class RetryableError(Exception):
    """A transient failure.

    Attributes:
        final_error: The error to raise when no retries remain.
        retry_after: The Retry-After header, or "".
    """

    def __init__(self, final_error: CvrError, retry_after: str = "") -> None:
        self.final_error = final_error
        self.retry_after = retry_after


class BadRequestError(ModelError):
    """The server or its client rejected the request's content or one of its parameters."""

    def __init__(self, message: str, server_message: str = "") -> None:
        super().__init__(message)
        self.server_message = server_message


class ReasoningTruncatedError(ModelError):
    """The model used the token limit for reasoning, and did not finish its answer."""

    partial_reply: AIMessage | None = None


def classify_error(error: Exception, model_name: str, endpoint: EndpointConfig) -> Exception:
    """Return the error to raise in place of a client's `error`, with the API key redacted."""
    host = endpoint.host
    for candidate in (error, error.__cause__):  # Some integrations wrap their SDK's exception.
        if response := _extract_response(candidate):
            return _classify_response(*response, model_name, endpoint)
    detail = _redact_key(summarize_error(error), endpoint)
    if isinstance(error, TimeoutError | exceptions.ModelTimeoutError):
        remedy = "retry later" if endpoint.provider == "langchain" else "raise CVR_TIMEOUT"
        return RetryableError(OutageError(f"Request to {host} timed out: {remedy}."))
    if _CONNECTION_ERRORS & {base.__name__ for base in type(error).__mro__}:
        message = f"Cannot reach {host}: start the server, or check the base URL."
        return RetryableError(FatalError(message))
    if _INVALID_KEY.search(detail):
        return FatalError(f"There is no valid API key for {host}: set {endpoint.api_key_variable}.")
    # An "openai" client validates nothing, so there these types mean a malformed response.
    is_rejection = isinstance(error, TypeError | ValueError) and endpoint.provider != "openai"
    if is_rejection or "found in stream" in detail:  # The server ignored `stream`.
        return BadRequestError(f"The chat model failed: {detail}", str(error))
    if endpoint.provider == "langchain":
        return ModelError(f"The chat model failed: {detail}")
    return RetryableError(OutageError(f"Invalid response from {host} ({detail}): retry later."))


def find_error(body: Any) -> dict[str, Any]:
    """Return the error object in a response body, or {} if it has none."""
    match body:
        case {"error": dict(error)} if error:
            return error
        case {"error": str(message)} if message:
            return {"message": message}
        # Gemini wraps the body in a list. OpenRouter puts the error inside a choice.
        case [first, *_] | {"choices": [first, *_]}:
            return find_error(first)
    return {}


def infer_status(error: dict[str, Any]) -> int:
    """Return an HTTP status for an `error` that was sent after the status 200."""
    if re.fullmatch("[45][0-9][0-9]", str(error.get("code"))):
        return int(error["code"])
    return 400 if error.get("type") == "invalid_request_error" else 502


def _extract_response(error: Any) -> tuple[int, dict[str, Any], str] | None:
    """Return the status, error object and Retry-After header that an SDK's exception holds."""
    response = getattr(error, "response", None)
    bodies = (getattr(error, name, None) for name in ("body", "details", "error"))
    body = next(filter(None, bodies), None)
    statuses = [getattr(error, "status_code", None), getattr(error, "code", None)]
    statuses.append(getattr(response, "status_code", None))
    status = next((s for s in statuses if isinstance(s, int) and 400 <= s < 600), None)
    if not (status or body):
        return None
    details = find_error(body) or (body if isinstance(body, dict) else {"message": body or error})
    retry_after = getattr(response, "headers", {}).get("retry-after", "")
    return status or infer_status(details), details, retry_after


def _classify_response(
    status: int, error: dict[str, Any], retry_after: str, model_name: str, endpoint: EndpointConfig
) -> Exception:
    host = endpoint.host
    message = _redact_key(_get_message(error), endpoint)
    detail = " ".join(message.split())[:300] or f"status {status}"
    message_and_codes = f"{message} {error.get('type')} {error.get('code')}"
    bad_request = BadRequestError(
        f"{host} rejected the request ({detail}): shorten or change it.",
        f"{message} {error.get('param') or ''}",
    )

    if status == 401 or _INVALID_KEY.search(message_and_codes):
        return FatalError(f"{host} rejected the API key: check {endpoint.api_key_variable}.")
    if status == 402 or _NO_CREDIT.search(message_and_codes):
        return FatalError(f"The account at {host} is out of credit: add credit.")
    if RESPONSES_API_REQUIRED.search(message):
        return bad_request
    if _TOOLS_UNSUPPORTED.search(message):
        return ToolsUnsupportedError(f'{host} accepts no tools for "{model_name}" ({detail}).')
    if status in (400, 403) and _MODERATION.search(message_and_codes):
        return ModelError(f"{host} refused this item ({detail}): use another model for it.")
    if status == 403:
        return FatalError(f"{host} denied access ({detail}): check {endpoint.api_key_variable}.")
    if status == 404:
        return FatalError(
            f'Model "{model_name}" not found at {host} ({detail}): check the name and the base URL.'
        )
    if status >= 500 or status in (408, 409, 429):
        final_error = OutageError(f"Request to {host} failed ({detail}): retry later.")
        return RetryableError(final_error, retry_after)
    return bad_request


def _get_message(error: dict[str, Any]) -> str:
    match error:
        case {"message": message, "metadata": {"raw": upstream_message}}:
            return f"{message}: {upstream_message}"
        # A FastAPI validation error. Its other fields echo the request.
        case {"detail": [{"loc": location, "msg": message}, *_]}:
            return f"{message}: {json.dumps(location)}"
    return str(error.get("message") or error.get("detail") or error)


def _redact_key(text: str, endpoint: EndpointConfig) -> str:
    if len(endpoint.api_key) < _MIN_REDACTED_KEY_LENGTH:
        return text
    return text.replace(endpoint.api_key, "[key]")
