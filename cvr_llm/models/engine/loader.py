"""Selects and loads the engine for a chat model's checkpoint.

In order of preference: batched int8 in ONNX Runtime, batched in torch, transformers' `generate`.
torch and transformers take seconds to import, so they are imported only where needed.
"""

import gc
import logging
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from cvr_llm import config
from cvr_llm.models import compute
from cvr_llm.models.engine.batched_engine import BatchedEngine
from cvr_llm.models.engine.chat_template import ChatTemplate
from cvr_llm.models.engine.generation import Generation, GenerationRequest
from cvr_llm.models.engine.onnx_runner import OnnxModelRunner
from cvr_llm.models.engine.onnx_session import is_exported, load_session
from cvr_llm.models.prompt import Prompt
from cvr_llm.storage.versions import get_version_key


class Engine(Protocol):
    chat_template: ChatTemplate
    eos_token_ids: list[int]

    def generate(self, request: GenerationRequest) -> Generation:
        """Decode greedily."""

    def score(self, prompt: Prompt, replies: Sequence[str]) -> list[float]:
        """Return, for each of `replies`, the log-probability that the output starts with it."""

    def embed_text(self, text: str) -> list[float]:
        """Return an embedding of `text`, [hidden_size]."""


def load_engine(directory: Path, weights_key: str, model_key: str, exact: bool) -> Engine:
    """Load a checkpoint into the fastest engine that supports it.

    Args:
        directory: Holds the checkpoint.
        weights_key: A hash of the checkpoint, which names its ONNX export.
        model_key: A hash of everything that affects the outputs, for cache keys.
        exact: Compute in float32, without quantization.
    """
    export_name = _get_export_name(weights_key)
    if _allows_int8(exact) and (is_exported(export_name) or _supports_export(directory)):
        export = partial(_export_model, directory, weights_key)
        session = load_session(export_name, export, multithreaded=True)
        return BatchedEngine(OnnxModelRunner(session), model_key)

    compute.silence_transformers()
    from cvr_llm.models.engine.checkpoint import ChatCheckpoint, supports_batching
    from cvr_llm.models.engine.generate_engine import GenerateEngine
    from cvr_llm.models.engine.torch_runner import TorchModelRunner

    checkpoint = ChatCheckpoint(directory, compute.get_dtype(exact))
    if supports_batching(checkpoint.config):
        return BatchedEngine(TorchModelRunner(checkpoint), model_key)
    return GenerateEngine(checkpoint)


def has_cached_export(weights_key: str, exact: bool) -> bool:
    """Return whether `load_engine` would load a cached export, and so not import torch."""
    return _allows_int8(exact) and is_exported(_get_export_name(weights_key))


def _allows_int8(exact: bool) -> bool:
    return not exact and config.get_device_name() == "cpu"


def _get_export_name(weights_key: str) -> str:
    return f"{weights_key[:16]}-chat-int8-{get_version_key('chat_conversion')}"


def _supports_export(directory: Path) -> bool:
    compute.silence_transformers()
    from cvr_llm.models.engine.export.chat_model import supports_export

    return supports_export(directory)


def _export_model(directory: Path, weights_key: str, output_directory: Path) -> None:
    compute.silence_transformers()
    from cvr_llm.models.engine.export.chat_model import export_chat_model

    logging.getLogger(__name__).info("Quantizing the model to int8 (first use only)")
    for path in output_directory.parent.glob(f"{weights_key[:16]}-chat-*"):
        if path != output_directory:  # An export of the same weights by another version.
            shutil.rmtree(path, ignore_errors=True)
    export_chat_model(directory, output_directory)
    gc.collect()  # Free the checkpoint before the exported model is loaded.
