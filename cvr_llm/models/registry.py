"""Maps model settings to models. Each model is created once per process and loads lazily."""

import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from cvr_llm import config
from cvr_llm.config import Role
from cvr_llm.errors import InputError
from cvr_llm.models import hub
from cvr_llm.models.clip.encoder import Clip
from cvr_llm.models.exemplar_encoders import Blip2Encoder, ClipEncoder, ExemplarEncoder
from cvr_llm.models.local.lazy_engine import LazyEngine
from cvr_llm.models.spec import parse_model_spec

if TYPE_CHECKING:
    from cvr_llm.models.base import ChatModel

_instances: dict[Hashable, Any] = {}
_instances_lock = threading.Lock()


def get_chat_model(model: Any, role: Role, exact: bool = False) -> ChatModel:
    """Return the chat model for a setting.

    Args:
        model: "hf:NAME_OR_DIRECTORY", "PROVIDER:NAME" or a LangChain chat model.
        role: Selects the base URL and API key of a named remote model.
        exact: Whether an "hf:" model runs in float32 without quantization.
    """
    spec = parse_model_spec(model)
    if spec is None:
        raise InputError(
            f'Unknown {role} "{model}": write hf:NAME_OR_DIRECTORY or PROVIDER:NAME, such as'
            " openai:NAME or ollama:NAME."
        )
    # These modules import LangChain, which `preload_chat_model` must not wait for.
    if spec.provider == "langchain":
        from cvr_llm.models.remote.adapter import LangChainAdapter

        return LangChainAdapter(spec, model)
    config.check_model_allowed(str(model))
    if spec.provider != "hf":
        from cvr_llm.models.remote.endpoint import EndpointModel

        return _get_or_create(EndpointModel, spec.name, config.get_endpoint_config(role, model))
    from cvr_llm.models.local.model import LocalModel

    lazy_engine = _get_or_create(LazyEngine, spec.name, exact)
    return _get_or_create(LocalModel, spec.name, exact, lazy_engine)


def preload_chat_model(model: str, exact: bool = False) -> None:
    """Start loading `model` in the background, if it is a downloaded "hf:" model."""
    spec = parse_model_spec(model)
    if spec and spec.provider == "hf" and hub.is_downloaded(spec.name):
        _get_or_create(LazyEngine, spec.name, exact).preload()


def get_clip_model(name: str, exact: bool = False) -> Clip:
    """Return the CLIP model `name`, in float32 without approximations if `exact`."""
    config.check_model_allowed(name)
    return _get_or_create(Clip, name.removeprefix("hf-hub:").removeprefix("hf:"), exact)


def get_exemplar_encoder(name: str | None, clip: str) -> ExemplarEncoder:
    """Return the exemplar encoder: the BLIP-2 model `name` if given, else the CLIP model `clip`."""
    if name is None:
        # Exact, because stored embeddings must not depend on this machine's quantization.
        return ClipEncoder(get_clip_model(clip, exact=True), clip)
    config.check_model_allowed(name)
    return _get_or_create(Blip2Encoder, name.removeprefix("hf:"))


def _get_or_create[T](factory: Callable[..., T], *arguments: Hashable) -> T:
    with _instances_lock:
        if (factory, arguments) not in _instances:
            _instances[factory, arguments] = factory(*arguments)
        instance: T = _instances[factory, arguments]
        return instance
