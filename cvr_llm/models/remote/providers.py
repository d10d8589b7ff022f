"""How each provider's LangChain client takes parameters, tools, schemas and images from tools."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from cvr_llm.errors import ModelError, ToolsUnsupportedError
from cvr_llm.models.remote import conversation
from cvr_llm.models.remote.negotiation import Parameters

type BoundModel = Runnable[Any, AIMessage]

_MIN_OLLAMA_CONTEXT = 16_384
_OLLAMA_REPLY_TOKENS = 4096


class Provider:
    """Builds requests for any LangChain chat model. Each subclass adapts one client class.

    Args:
        client: The chat model.
        is_named: Whether cvr-llm created `client` from a "PROVIDER:NAME" setting. Otherwise the
            user supplied it, and its settings stay unchanged.
    """

    def __init__(self, client: Any, *, is_named: bool) -> None:
        self.client = client
        self.is_named = is_named

    @property
    def profile(self) -> Mapping[str, Any]:
        return getattr(self.client, "profile", None) or {}

    def get_tool_choice_none(self) -> Any:
        """Return the `tool_choice` that forbids calls, or None if the server may ignore it."""
        return None

    def accepts_schema(self, *, with_tools: bool) -> bool:
        """Return whether to send a `response_format`. With tools, it must not prevent calls."""
        return self.is_named and not with_tools and bool(self.profile.get("structured_output"))

    def prepare_request(
        self, messages: Sequence[BaseMessage], parameters: Parameters
    ) -> tuple[BoundModel, Sequence[BaseMessage]]:
        """Return the client with the negotiated `parameters` bound, and the messages to send."""
        parameters = dict(parameters)
        if not self._accepts_tool_images(parameters):
            messages = conversation.move_tool_images(messages)
        if not parameters.pop("user_after_tool", False):
            messages = conversation.separate_tool_and_user_messages(messages)
        if not parameters.pop("detail", False):
            messages = [conversation.remove_image_detail(message) for message in messages]
        streaming = parameters.pop("streaming", False)
        fields = self._translate_parameters(parameters, messages)
        if self.is_named:
            fields["disable_streaming"] = not streaming
        model = self.client.model_copy(update=fields) if fields else self.client
        if tools := parameters.pop("tools", None):
            names = parameters.keys() & {"tool_choice"}
            try:
                model = model.bind_tools(tools, **{name: parameters.pop(name) for name in names})
            except NotImplementedError:
                raise ToolsUnsupportedError(
                    f"{type(model).__name__} does not implement bind_tools."
                ) from None
        return model.bind(**parameters) if parameters else model, messages

    def _accepts_tool_images(self, parameters: Parameters) -> bool:
        return bool(self.profile.get("image_tool_message"))

    def _translate_parameters(
        self, parameters: Parameters, messages: Sequence[BaseMessage]
    ) -> dict[str, Any]:
        """Edit `parameters` into the client's call arguments. Return the client fields to set."""
        parameters.pop("max_completion_tokens", None)
        if parameters.get("temperature") == 0 and self.profile.get("temperature") is False:
            del parameters["temperature"]
        if "max_tokens" in parameters and (limit := self.profile.get("max_output_tokens")):
            parameters["max_tokens"] = min(parameters["max_tokens"], limit)
        return {}


class OpenAIProvider(Provider):
    """Chat Completions and Responses, at OpenAI or at a compatible server.

    Only OpenAI's own models have a profile.
    """

    def get_tool_choice_none(self) -> Any:
        return "none" if self.profile else None

    def accepts_schema(self, *, with_tools: bool) -> bool:
        # vLLM, llama.cpp and Ollama constrain decoding to the schema, which excludes tool calls.
        return not with_tools or bool(self.profile.get("structured_output"))

    def _accepts_tool_images(self, parameters: Parameters) -> bool:
        return self._uses_responses_api(parameters)

    def _uses_responses_api(self, parameters: Parameters) -> bool:
        if type(self.client).__name__ == "CompatibleChatOpenAI":
            return "chat_completions" not in parameters
        tools = [convert_to_openai_tool(tool) for tool in parameters.get("tools", [])]
        return bool(self.client._use_responses_api({"tools": tools}))

    def _translate_parameters(
        self, parameters: Parameters, messages: Sequence[BaseMessage]
    ) -> dict[str, Any]:
        uses_responses_api = self._uses_responses_api(parameters)
        parameters.pop("chat_completions", None)
        if not uses_responses_api:
            parameters.pop("include", None)
            # In `extra_body`, the client neither renames nor drops parameters by model name, and
            # a `response_format` neither needs strict tools nor makes a truncated reply raise.
            names = parameters.keys() - {"tools", "tool_choice"}
            if body := {name: parameters.pop(name) for name in names}:
                parameters["extra_body"] = {**(self.client.extra_body or {}), **body}
        if not self.is_named:
            return {}
        if uses_responses_api:
            parameters["store"] = False
            is_reasoning = parameters.get("reasoning_effort") != "none"
            if is_reasoning and self.profile.get("reasoning_output"):
                parameters.pop("temperature", None)
        return {"use_responses_api": uses_responses_api}


class AnthropicProvider(Provider):
    """The Messages API."""

    def get_tool_choice_none(self) -> Any:
        return {"type": "none"}  # A string would be taken as a tool's name.

    def accepts_schema(self, *, with_tools: bool) -> bool:
        return bool(self.profile.get("structured_output", True))

    def _accepts_tool_images(self, parameters: Parameters) -> bool:
        return True


class GeminiProvider(Provider):
    """The Gemini API."""

    def get_tool_choice_none(self) -> Any:
        return "none"

    def accepts_schema(self, *, with_tools: bool) -> bool:
        is_before_gemini_3 = re.search(r"gemini-[12]\b", self.client.model)
        if with_tools and is_before_gemini_3:
            return False
        return bool(self.profile.get("structured_output", True))

    def _accepts_tool_images(self, parameters: Parameters) -> bool:
        return True

    def _translate_parameters(
        self, parameters: Parameters, messages: Sequence[BaseMessage]
    ) -> dict[str, Any]:
        # The client has no default temperature for the models that must keep Google's.
        if parameters.get("temperature") == 0 and self.client.temperature is None:
            del parameters["temperature"]
        return super()._translate_parameters(parameters, messages)


class OllamaProvider(Provider):
    """Ollama's own API. The server drops leading messages that exceed `num_ctx`, with no error."""

    _context_length = _MIN_OLLAMA_CONTEXT  # It never shrinks, because a change reloads the model.

    def accepts_schema(self, *, with_tools: bool) -> bool:
        return not with_tools  # The schema constrains decoding, which excludes tool calls.

    def _translate_parameters(
        self, parameters: Parameters, messages: Sequence[BaseMessage]
    ) -> dict[str, Any]:
        super()._translate_parameters(parameters, messages)
        fields = {"num_ctx": self._select_context_length(messages, parameters.get("tools", []))}
        for name, field in [("temperature", "temperature"), ("max_tokens", "num_predict")]:
            if name in parameters:
                fields[field] = parameters.pop(name)
        if effort := parameters.pop("reasoning_effort", None):
            fields["reasoning"] = effort != "none" and effort
        elif self.is_named and self.profile.get("reasoning_output"):
            fields["reasoning"] = True  # Otherwise the client drops the reasoning.
        return fields

    def _select_context_length(self, messages: Sequence[BaseMessage], tools: Sequence[Any]) -> Any:
        """Return a `num_ctx` with room for twice the estimated prompt, and for the reply."""
        token_count = conversation.estimate_token_count(messages, tools)
        while self._context_length < 2 * token_count + _OLLAMA_REPLY_TOKENS:
            self._context_length *= 2
        max_length = self.profile.get("max_input_tokens", self._context_length)
        length = self.client.num_ctx or min(self._context_length, max_length)
        if token_count > length:
            raise ModelError(
                f"The prompt has about {token_count:,} tokens, and the context of"
                f' "{self.client.model}" holds {length:,}: send less, or use another model.'
            )
        return length


# By class name, because the packages are optional and slow to import.
_PROVIDERS = {
    "BaseChatOpenAI": OpenAIProvider,
    "ChatAnthropic": AnthropicProvider,
    "ChatGoogleGenerativeAI": GeminiProvider,
    "ChatOllama": OllamaProvider,
}


def create_provider(client: Any, *, is_named: bool) -> Provider:
    """Return the `Provider` for the class of `client`."""
    names = (base.__name__ for base in type(client).__mro__)
    provider_class = next((_PROVIDERS[name] for name in names if name in _PROVIDERS), Provider)
    return provider_class(client, is_named=is_named)
