"""`ChatOpenAI` for compatible servers, whose messages have fields that OpenAI's do not."""

from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from openai import DefaultAsyncHttpxClient
from pydantic import SecretStr

from cvr_llm.config import EndpointConfig
from cvr_llm.models.remote.errors import find_error, infer_status

# DeepSeek, Kimi, OpenRouter and Gemini reject a later turn that omits these.
_REPLAYED_FIELDS = ("reasoning", "reasoning_details", "extra_content")


class CompatibleChatOpenAI(ChatOpenAI):
    """Keeps the reasoning and thought signatures of a reply, and sends them back with it.

    `ChatOpenAI` drops both. Like LangChain's `ChatDeepSeek`, this extends its three converters.
    """

    def _create_chat_result(self, response: Any, *args: Any, **kwargs: Any) -> ChatResult:
        result = super()._create_chat_result(response, *args, **kwargs)
        fields = response.choices[0].message.model_dump(warnings=False)
        _save_fields(fields, result.generations[0].message)
        return result

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], *args: Any, **kwargs: Any
    ) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)
        if generation and chunk.get("choices"):
            _save_fields(chunk["choices"][0]["delta"], generation.message)
        return generation

    def _get_request_payload(self, input_: Any, **kwargs: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, **kwargs)
        if "messages" in payload:
            for message, fields in zip(input_, payload["messages"], strict=True):
                _restore_fields(message, fields)
        return payload


def create_openai_client(name: str, endpoint: EndpointConfig) -> ChatOpenAI:
    """Return a client for the model `name` at `endpoint`, with no retries and no timeout."""
    hooks = {"response": [_set_status_from_body]}
    client = CompatibleChatOpenAI(
        model=name,
        base_url=endpoint.url,
        api_key=SecretStr(endpoint.api_key or "none"),
        http_async_client=DefaultAsyncHttpxClient(event_hooks=hooks),
        timeout=None,
        stream_chunk_timeout=None,
        max_retries=0,
        stream_usage=True,
        require_finish_signal=True,
        cache=False,
    )
    client.openai_api_base = None  # Callbacks receive this field, and a URL may hold a password.
    return client


def _save_fields(fields: dict[str, Any], message: BaseMessage) -> None:
    """Store the fields in strings and lists, which are concatenated when chunks are merged."""
    saved = message.additional_kwargs
    if isinstance(fields.get("reasoning_content"), str):
        saved["reasoning_content"] = fields["reasoning_content"]
    if fragments := [[name, fields[name]] for name in _REPLAYED_FIELDS if fields.get(name)]:
        saved["field_fragments"] = fragments
    for call in fields.get("tool_calls") or []:
        if (call.get("function") or {}).get("name"):  # The first chunk of a call.
            saved.setdefault("call_signatures", []).append([call.get("extra_content")])


def _restore_fields(message: BaseMessage, fields: dict[str, Any]) -> None:
    saved = message.additional_kwargs
    if "reasoning_content" in saved:
        fields["reasoning_content"] = saved["reasoning_content"]
    for name, fragment in saved.get("field_fragments", []):
        is_continuation = name in fields and not isinstance(fragment, dict)
        fields[name] = fields[name] + fragment if is_continuation else fragment
    calls = fields.get("tool_calls", [])
    for call, (signature,) in zip(calls, saved.get("call_signatures", []), strict=False):
        if signature:
            call["extra_content"] = signature


async def _set_status_from_body(response: Any) -> None:
    """Give an error status to a 200 response whose body holds an error.

    Routers such as OpenRouter send the status before generation starts.
    """
    if response.status_code != 200 or "event-stream" in response.headers.get("content-type", ""):
        return
    await response.aread()
    with suppress(ValueError):  # The client reports a body that is not JSON.
        if error := find_error(response.json()):
            response.status_code = infer_status(error)
