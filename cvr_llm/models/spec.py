"""Parses a chat model setting into its provider, name and capabilities."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cvr_llm.models import hub


@dataclass(frozen=True)
class ModelSpec:
    """A chat model's identity and capabilities.

    A remote model is assumed to accept images and tools unless its profile says otherwise.

    Attributes:
        provider: "hf" runs in this process, "openai" is any OpenAI-compatible endpoint, and
            "langchain" is a chat model object that the user supplied. Any other value is a
            provider of LangChain's `init_chat_model`.
        name: The Hugging Face repository or directory, or the name of the remote model.
        get_profile: Returns LangChain's `ModelProfile`. A named model has one only in the `spec`
            of its `ChatModel`, because the profile comes from its client.
    """

    provider: str
    name: str
    get_profile: Callable[[], Mapping[str, Any]] = field(default=dict, compare=False, repr=False)

    @property
    def supports_logprobs(self) -> bool:
        """Whether the model reports token logprobs, scores given replies, and embeds text."""
        return self.provider == "hf"

    @property
    def supports_tools(self) -> bool:
        """Whether the model can call tools. Downloads an "hf" model if necessary."""
        if self.provider != "hf":
            return bool(self.get_profile().get("tool_calling", True))
        from cvr_llm.models.local.tool_calling import template_accepts_tools

        return template_accepts_tools(self.name)

    @property
    def supports_vision(self) -> bool:
        """Whether the model accepts images. Downloads an "hf" model if necessary."""
        if self.provider != "hf":
            return bool(self.get_profile().get("image_inputs", True))
        config_path = hub.fetch_base_model(hub.fetch_model(self.name)) / "config.json"
        return "vision_config" in json.loads(config_path.read_bytes())


def parse_model_spec(model: Any) -> ModelSpec | None:
    """Parse "PROVIDER:NAME" or a LangChain chat model. Return None for anything else."""
    if hasattr(model, "invoke"):
        profile = dict(getattr(model, "profile", None) or {})
        bind_tools = getattr(model, "bind_tools", None)
        if not bind_tools or getattr(bind_tools, "__qualname__", "") == "BaseChatModel.bind_tools":
            profile["tool_calling"] = False
        return ModelSpec("langchain", get_model_name(model) or type(model).__name__, profile.copy)
    match = re.fullmatch(r"(?!langchain:)([a-z_]{2,}):(.+)", str(model), re.DOTALL)
    return ModelSpec(match[1], match[2]) if match else None


def get_model_name(model: Any) -> str:
    """Return the name that a LangChain chat model sends to its provider, or "" if it has none."""
    names = (getattr(model, attribute, None) for attribute in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str)), "")


def is_endpoint_model(model: Any) -> bool:
    """Return whether the setting `model` is the name of a remote model, of any provider."""
    spec = parse_model_spec(model)
    return spec is not None and spec.provider not in ("hf", "langchain")
