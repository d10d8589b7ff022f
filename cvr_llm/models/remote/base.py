"""Text generation, multiple choice and agent turns, for every model without logprobs."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from cvr_llm import cancellation
from cvr_llm.config import EndpointConfig
from cvr_llm.errors import CvrError, ModelError, UnparsedError
from cvr_llm.models.base import NO_STREAM_CONFIG, ChatModel
from cvr_llm.models.messages import build_messages
from cvr_llm.models.prompt import Choice, Prompt, Reply, record_token_usage
from cvr_llm.models.remote import conversation
from cvr_llm.models.remote.choices import build_choice_schema, parse_choices
from cvr_llm.models.remote.errors import BadRequestError, ReasoningTruncatedError, classify_error
from cvr_llm.models.remote.negotiation import GenerationOptions, ParameterNegotiator, Parameters
from cvr_llm.models.remote.providers import BoundModel, Provider
from cvr_llm.models.remote.responses import process_response
from cvr_llm.models.spec import ModelSpec

# The fields of a message that reach the provider.
_REPLAYED_FIELDS = {"type", "content", "tool_calls", "tool_call_id", "status", "additional_kwargs"}


class RemoteModel(ChatModel):
    """Wraps a LangChain client. Subclasses decide on caching, retries and default parameters.

    The wrapper starts no LangChain run. Callbacks see the client's runs, one for each request.
    Parsed results are cached, so a reply that fails to parse is requested again. The cache keys
    and values of `complete` and `choose` must not change: earlier releases stored them.
    """

    _endpoint: EndpointConfig
    # Two negotiators, because a server may reject a parameter only in requests that have tools.
    _text_negotiator: ParameterNegotiator
    _turn_negotiator: ParameterNegotiator

    def __init__(self, spec: ModelSpec, endpoint: EndpointConfig) -> None:
        super().__init__(spec=spec, cache=False)
        self._endpoint = endpoint
        self._text_negotiator = ParameterNegotiator(spec.name)
        self._turn_negotiator = ParameterNegotiator(spec.name, long_replies=True)

    @abstractmethod
    def _get_provider(self) -> Provider:
        """Return the `Provider` that wraps the LangChain client."""

    @abstractmethod
    def _get_or_compute[T](self, kind: str, key_parts: list[Any], compute: Callable[[], T]) -> T:
        """Return the JSON value of `compute`, from the cache if the model has one."""

    @abstractmethod
    def _request(
        self, messages: Sequence[BaseMessage], config: RunnableConfig | None, **parameters: Any
    ) -> AIMessage:
        """Return the result of `_negotiate`, after any retries."""

    @abstractmethod
    def _invoke_once(
        self, model: BoundModel, messages: Sequence[BaseMessage], config: RunnableConfig | None
    ) -> AIMessage:
        """Invoke `model` once."""

    def complete(self, prompt: Prompt, max_tokens: int, *, one_line: bool = False) -> Reply:
        def request() -> str | dict[str, str]:
            reply = self._request_text(prompt)
            text = " ".join(reply.text.split()) if one_line else reply.text
            return {"truncated": text} if reply.truncated else text

        value = self._get_or_compute("write", [prompt.get_cache_key_fields(), one_line], request)
        if isinstance(value, str):
            return Reply(value, [])
        logging.getLogger(__name__).warning(
            "A reply of %s was truncated at the token limit: raise CVR_MAX_TOKENS, or the limit"
            " of your own LangChain model.",
            self.spec.name,
        )
        return Reply(value["truncated"], [], truncated=True)

    def choose(self, prompt: Prompt, candidates: Sequence[str], count: int = 1) -> Choice:
        def request() -> list[int]:
            reply = self._request_text(prompt, build_choice_schema(candidates, count))
            excerpt = repr(reply.text[:200])
            if reply.truncated:  # The missing part could retract the choice.
                raise UnparsedError(f"The choice is truncated ({excerpt}): raise CVR_MAX_TOKENS.")
            indices = parse_choices(reply.text, candidates, count, prompt.option_texts)
            if len(indices) < prompt.min_choices:
                amount = f"only {len(indices)}" if indices else "none"
                raise UnparsedError(f"The reply names {amount} of the choices clearly: {excerpt}")
            return indices

        key_parts = [prompt.get_cache_key_fields(), list(candidates), count]
        return Choice(self._get_or_compute("choose", key_parts, request))

    def request_turn(
        self,
        messages: Sequence[BaseMessage],
        tools: Sequence[BaseTool] = (),
        *,
        force_answer: bool = False,
        output_schema: dict[str, Any] | None = None,
    ) -> AIMessage:
        reply: AIMessage | None = None

        def request() -> dict[str, Any]:
            nonlocal reply
            if force_answer and tools:
                reply = self._request_final_answer(messages, tools, output_schema)
            else:
                reply = self._request_turn(messages, tools, output_schema)
            return _dump_message(reply, {*_REPLAYED_FIELDS, "response_metadata"})

        history = [_dump_message(message, _REPLAYED_FIELDS) for message in messages]
        schemas = [convert_to_openai_tool(tool) for tool in tools]
        stored = self._get_or_compute(
            "turn", [history, schemas, force_answer, output_schema], request
        )
        return reply or AIMessage(**stored)

    def _request_text(self, prompt: Prompt, schema: dict[str, Any] | None = None) -> Reply:
        messages = build_messages(prompt, [image.to_data_url() for image in prompt.images])
        response_format = None
        if schema and self._get_provider().accepts_schema(with_tools=False):
            response_format = _build_response_format("choice", schema)
        message = self._request(messages, NO_STREAM_CONFIG, response_format=response_format)
        text = message.text.strip()
        # A refusal in plain text is recognizable only by its length.
        if len(text.splitlines()) < prompt.min_lines:
            raise ModelError(
                f"Expected a reply of at least {prompt.min_lines} lines, got {text[:100]!r}:"
                " use another model."
            )
        return Reply(text, [], message.response_metadata.get("truncated", False))

    def _request_turn(
        self,
        messages: Sequence[BaseMessage],
        tools: Sequence[BaseTool],
        schema: dict[str, Any] | None,
        tool_choice: Any = None,
    ) -> AIMessage:
        parameters: Parameters = {
            "streaming": True,
            "tools": list(tools) or None,
            "tool_choice": tool_choice,
        }
        if schema and self._get_provider().accepts_schema(with_tools=bool(tools)):
            parameters["response_format"] = _build_response_format("answer", schema)
        return self._request(messages, None, **parameters)

    def _request_final_answer(
        self,
        messages: Sequence[BaseMessage],
        tools: Sequence[BaseTool],
        schema: dict[str, Any] | None,
    ) -> AIMessage:
        """Forbid calls by `tool_choice`. If it is unsupported or ignored, send no tools."""
        if tool_choice := self._get_provider().get_tool_choice_none():
            # If the cause is not `tool_choice`, the next request raises the same error.
            with suppress(BadRequestError):
                reply = self._request_turn(messages, tools, schema, tool_choice)
                if not reply.tool_calls:
                    return reply
        if any(message.type == "tool" for message in messages):
            messages = conversation.inline_tool_results(messages)
        reply = self._request_turn(messages, (), schema)
        if reply.tool_calls:
            raise ModelError(
                f'"{self.spec.name}" called {reply.tool_calls[0]["name"]} when it had to answer,'
                " and had no tools: raise max_steps, or use another model."
            )
        return reply

    def _negotiate(
        self,
        messages: Sequence[BaseMessage],
        config: RunnableConfig | None,
        options: GenerationOptions | None,
        overrides: Parameters,
    ) -> AIMessage:
        """Send `messages`, adjusting the parameters until the reply is usable."""
        provider = self._get_provider()
        total_usage = None

        def attempt(parameters: Parameters) -> AIMessage:
            nonlocal total_usage
            cancellation.raise_if_cancelled()
            try:
                response = self._invoke_once(
                    *provider.prepare_request(messages, parameters), config
                )
            except CvrError:
                raise
            except Exception as error:  # Every provider's package has its own exception types.
                # Not chained if there is a key, which the server's message may contain.
                cause = None if self._endpoint.api_key else error
                raise classify_error(error, self.spec.name, self._endpoint) from cause
            if usage := response.usage_metadata:
                record_token_usage(usage["input_tokens"], usage["output_tokens"])
                total_usage = add_usage(total_usage, usage)
            return process_response(response, messages)

        has_detail = any(
            conversation.remove_image_detail(message) != message for message in messages
        )
        overrides = {"user_after_tool": True, "detail": has_detail or None, **overrides}
        is_turn = overrides.get("streaming") or overrides.get("tools")
        negotiator = self._turn_negotiator if is_turn else self._text_negotiator
        try:
            message = negotiator.negotiate(attempt, options, overrides)
        except ReasoningTruncatedError as error:
            if not error.partial_reply:
                raise
            message = error.partial_reply
        message.usage_metadata = total_usage  # Discarded responses are billed too.
        return message

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        message = self.invoke(messages, stop=stop, **kwargs)
        return ChatResult(generations=[ChatGeneration(message=message)])


def _dump_message(message: BaseMessage, fields: set[str]) -> dict[str, Any]:
    return message.model_dump(mode="json", include=fields, fallback=str, warnings=False)


def _build_response_format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    json_schema = {"name": name, "strict": _is_strict(schema), "schema": schema}
    return {"type": "json_schema", "json_schema": json_schema}


def _is_strict(schema: Any) -> bool:
    """Return whether every object is closed and requires all its properties, as OpenAI needs."""
    if not isinstance(schema, dict):
        return not isinstance(schema, list) or all(map(_is_strict, schema))
    if schema.get("type") == "object" or "properties" in schema:
        required = schema.get("required", [])
        is_closed = schema.get("additionalProperties") is False
        if not (is_closed and all(name in required for name in schema.get("properties", {}))):
            return False
    return all(map(_is_strict, schema.values()))
