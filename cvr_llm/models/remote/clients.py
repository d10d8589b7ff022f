"""Creates the LangChain client of a named model. `EndpointModel` adds retries and the timeout."""

from contextlib import suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from pydantic import ValidationError

from cvr_llm.config import EndpointConfig
from cvr_llm.errors import FatalError, InputError, summarize_error

_OLLAMA_SHOW_TIMEOUT_SECONDS = 30


def create_client(name: str, endpoint: EndpointConfig) -> BaseChatModel:
    """Return the client for the model `name` at `endpoint`. Imports the provider's package.

    Raises:
        FatalError: The package is not installed.
        InputError: The provider is unknown, or its configuration is invalid.
    """
    if endpoint.provider == "openai":
        from cvr_llm.models.remote.openai_client import create_openai_client

        return create_openai_client(name, endpoint)
    from langchain.chat_models import init_chat_model

    description = f'Cannot use "{endpoint.provider}:{name}"'
    try:
        arguments = _build_arguments(endpoint)
        client: Any = init_chat_model(name, model_provider=endpoint.provider, **arguments)
    except ImportError as error:  # LangChain's message has the install command.
        raise FatalError(f"{description}. {summarize_error(error)}.") from None
    except ValidationError as error:  # Its full message shows the arguments, with the key.
        raise InputError(f"{description}: {error.errors()[0]['msg']}") from None
    except Exception as error:
        raise InputError(f"{description}: {' '.join(str(error).split())}") from None

    fields = type(client).model_fields
    accepted = {*fields, *(field.alias for field in fields.values())}
    if ignored := sorted(arguments.keys() & {"base_url", "api_key"} - accepted):
        # The client would ignore the argument, and send a key to the wrong URL.
        raise InputError(
            f"{description}: its client takes no {ignored[0]}. Unset the CVR_*_BASE_URL and"
            " CVR_*_API_KEY variables, and use the provider's own."
        )
    if endpoint.provider == "ollama":
        client.profile = _fetch_ollama_profile(client)
        client.client_kwargs, client.base_url = {}, None  # Callbacks receive these fields.
    return client  # type: ignore[no-any-return]


def _build_arguments(endpoint: EndpointConfig) -> dict[str, Any]:
    arguments: dict[str, Any] = {"max_retries": 0, "cache": False}
    if endpoint.has_custom_url:
        arguments["base_url"] = endpoint.url
    if endpoint.has_custom_url or endpoint.api_key_variable.startswith("CVR_"):
        # Without an explicit key, the client would send the provider's own to the custom URL.
        arguments["api_key"] = endpoint.api_key or "none"
    match endpoint.provider:
        case "anthropic":
            arguments |= {"require_finish_signal": True, "stream_chunk_timeout": None}
            with suppress(ImportError):  # `init_chat_model` reports it.
                from anthropic import DefaultAsyncHttpxClient

                # The default client is shared by the process, but is bound to one event loop.
                arguments["http_async_client"] = DefaultAsyncHttpxClient()
        case "google_genai":
            arguments["require_finish_signal"] = True
            if endpoint.has_custom_url:
                arguments["vertexai"] = False  # It would send Google Cloud credentials.
        case "ollama" if key := arguments.pop("api_key", None):
            arguments["client_kwargs"] = {"headers": {"authorization": f"Bearer {key}"}}
    return arguments


def _fetch_ollama_profile(client: Any) -> dict[str, Any]:
    """Ask the server for the model's capabilities, of which LangChain has no table."""
    import ollama

    arguments = client.client_kwargs | {"timeout": _OLLAMA_SHOW_TIMEOUT_SECONDS}
    try:
        details = ollama.Client(client.base_url, **arguments).show(client.model)
    except Exception:  # The first chat request reports the cause. A cached run needs no server.
        return {}
    profile: dict[str, Any] = {}
    if capabilities := details.capabilities:
        profile["image_inputs"] = "vision" in capabilities
        profile["tool_calling"] = "tools" in capabilities
        profile["reasoning_output"] = "thinking" in capabilities
    model_info = details.modelinfo or {}
    if length := model_info.get(f"{model_info.get('general.architecture')}.context_length"):
        profile["max_input_tokens"] = length
    return profile
