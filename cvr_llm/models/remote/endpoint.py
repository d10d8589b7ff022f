"""A named model of any provider, with a reply cache, retries, a timeout and rate control."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig, run_in_executor
from pydantic import PrivateAttr

from cvr_llm.config import OPENAI_URL, EndpointConfig
from cvr_llm.models.remote.base import RemoteModel
from cvr_llm.models.remote.clients import create_client
from cvr_llm.models.remote.concurrency import ConcurrencyLimiter, get_limiter
from cvr_llm.models.remote.conversation import estimate_token_count
from cvr_llm.models.remote.negotiation import GenerationOptions, Parameters
from cvr_llm.models.remote.providers import BoundModel, Provider, create_provider
from cvr_llm.models.remote.retries import call_with_retries
from cvr_llm.models.spec import ModelSpec
from cvr_llm.storage import cache
from cvr_llm.storage.versions import get_version_key

_OLLAMA_DEFAULT_CONTEXT = 4096


class EndpointModel(RemoteModel):
    """The model `name` at `endpoint`. Keyword arguments of `invoke` are request parameters."""

    _provider: Provider | None = None
    _provider_lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)
    _native_ollama_model: EndpointModel | None = None

    def __init__(self, name: str, endpoint: EndpointConfig) -> None:
        spec = ModelSpec(endpoint.provider, name, lambda: self._get_provider().profile)
        super().__init__(spec, endpoint)
        # Reports a missing package at once. "openai" needs none, and a cached run skips its import.
        if endpoint.provider != "openai":
            self._get_provider()

    @property
    def cache_namespace(self) -> str:
        """A hash of everything but the prompt that determines the model's output."""
        options = asdict(GenerationOptions.from_environment())
        provider, name = self.spec.provider, self.spec.name
        model_key = name if provider == "openai" else [provider, name]
        version = get_version_key("remote_replies")
        return cache.make_key(version, self._endpoint.url, model_key, options)

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        messages = self._convert_input(input).to_messages()
        kwargs.pop("ls_structured_output_format", None)  # Tracing metadata, not a parameter.
        return self._request(messages, config, streaming=True, **kwargs)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await run_in_executor(config, self.invoke, input, config, **kwargs)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> BoundModel:
        return self.bind(tools=list(tools) or None, **kwargs)

    def _get_provider(self) -> Provider:
        with self._provider_lock:
            if self._provider is None:
                client = create_client(self.spec.name, self._endpoint)
                self._provider = create_provider(client, is_named=True)
            return self._provider

    def _get_limiter(self) -> ConcurrencyLimiter:
        return get_limiter(self._endpoint.url or self.spec.provider)

    def _get_or_compute[T](self, kind: str, key_parts: list[Any], compute: Callable[[], T]) -> T:
        return cache.get_or_compute(cache.make_key(kind, self.cache_namespace, *key_parts), compute)

    def _request(
        self, messages: Sequence[BaseMessage], config: RunnableConfig | None, **parameters: Any
    ) -> AIMessage:
        if self._native_ollama_model:
            return self._native_ollama_model._request(messages, config, **parameters)
        self._get_provider()  # Its import must not count as the server's latency.
        overrides = self._select_openai_api(messages, parameters) | parameters
        options = GenerationOptions.from_environment()
        options = replace(options, max_tokens=overrides.pop("max_tokens", options.max_tokens))
        negotiate = partial(self._negotiate, messages, config, options, overrides)
        reply = call_with_retries(negotiate, self._get_limiter())
        if _has_ollama_dropped_messages(reply, messages, parameters.get("tools") or []):
            # Only Ollama's own API can ask for a longer context.
            url = self._endpoint.url.removesuffix("/v1")
            endpoint = replace(self._endpoint, url=url, provider="ollama", has_custom_url=True)
            self._native_ollama_model = EndpointModel(self.spec.name, endpoint)
            return self._request(messages, config, **parameters)
        return reply

    def _select_openai_api(
        self, messages: Sequence[BaseMessage], parameters: Parameters
    ) -> Parameters:
        """Return the parameters that select the Chat Completions API or the Responses API.

        Every compatible server has Chat Completions, but OpenAI's reasoning models accept tools
        only through Responses. A conversation that has used Responses continues to use it.
        """
        if self.spec.provider != "openai":
            return {}
        needs_responses = (self._endpoint.url == OPENAI_URL and parameters.get("tools")) or any(
            message.response_metadata.get("object") == "response" for message in messages
        )
        return {
            "chat_completions": None if needs_responses else True,
            "include": ["reasoning.encrypted_content"],  # For replay without storage at OpenAI.
        }

    def _invoke_once(
        self, model: BoundModel, messages: Sequence[BaseMessage], config: RunnableConfig | None
    ) -> AIMessage:
        return self._get_limiter().run_with_timeout(partial(model.ainvoke, list(messages), config))


def _has_ollama_dropped_messages(
    reply: AIMessage, messages: Sequence[BaseMessage], tools: Sequence[Any]
) -> bool:
    """Return whether Ollama's OpenAI-compatible API truncated the prompt to its default context."""
    if reply.response_metadata.get("system_fingerprint") != "fp_ollama" or not reply.usage_metadata:
        return False
    input_token_count = reply.usage_metadata["input_tokens"]
    return input_token_count <= _OLLAMA_DEFAULT_CONTEXT < estimate_token_count(messages, tools)
