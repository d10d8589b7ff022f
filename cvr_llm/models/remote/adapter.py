"""Adapts a user's LangChain chat model to `ChatModel`."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from cvr_llm.config import EndpointConfig
from cvr_llm.models.remote.base import RemoteModel
from cvr_llm.models.remote.errors import RetryableError
from cvr_llm.models.remote.providers import BoundModel, Provider, create_provider
from cvr_llm.models.spec import ModelSpec


class LangChainAdapter(RemoteModel):
    """Delegates to `client`, which keeps its own parameters, retries and timeout.

    Replies are not cached: an arbitrary object has no stable key.
    """

    _client: Any

    def __init__(self, spec: ModelSpec, client: Any) -> None:
        # The class name stands for the host in error messages.
        endpoint = EndpointConfig(type(client).__name__, "", "its API key", "langchain")
        super().__init__(spec, endpoint)
        self._client = client

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return self._client.invoke(input, config, **kwargs)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return await self._client.ainvoke(input, config, **kwargs)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Any:
        return self._client.bind_tools(tools, **kwargs)

    def _get_provider(self) -> Provider:
        return create_provider(self._client, is_named=False)

    def _get_or_compute[T](self, kind: str, key_parts: list[Any], compute: Callable[[], T]) -> T:
        return compute()

    def _request(
        self, messages: Sequence[BaseMessage], config: RunnableConfig | None, **parameters: Any
    ) -> AIMessage:
        parameters.pop("streaming", None)  # The client's own setting applies.
        try:
            return self._negotiate(messages, config, None, parameters)
        except RetryableError as error:
            raise error.final_error from error.__cause__

    def _invoke_once(
        self, model: BoundModel, messages: Sequence[BaseMessage], config: RunnableConfig | None
    ) -> AIMessage:
        return model.invoke(list(messages), config)
