"""The files that make up a model, in the directory layouts of open_clip, PEFT and transformers."""

import json
from collections.abc import Collection
from pathlib import Path

CONFIG_SUFFIXES = (".json", ".txt", ".jinja", ".model")

# Each layout's config file -> its alternative weight files or shard indexes, best first.
_LAYOUTS = {
    "open_clip_config.json": ("open_clip_model.safetensors", "open_clip_pytorch_model.bin"),
    "adapter_config.json": ("adapter_model.safetensors", "adapter_model.bin"),
    "config.json": (
        "model.safetensors",
        "model.safetensors.index.json",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
    ),
}
_VOCABULARY_PATTERNS = ("tokenizer.json", "vocab.*", "*.model")


def find_weight_entries(files: Collection[str]) -> list[str]:
    """Return the entries (weight files or shard indexes) in `files`, best first."""
    for config_file, entries in _LAYOUTS.items():
        available = [name for name in entries if name in files]
        if config_file in files and available:
            return available
    return []


def list_weight_files(directory: Path, entry: str) -> list[str]:
    """Return the shards that `entry` lists if it is an index, or else `entry` itself."""
    if not entry.endswith(".index.json"):
        return [entry]
    return sorted(set(json.loads((directory / entry).read_bytes())["weight_map"].values()))


def has_weights(directory: Path, entry: str) -> bool:
    """Return whether `entry`, and every shard that it lists, exists in `directory`."""
    if not _has_file(directory, entry):
        return False
    return all(_has_file(directory, shard) for shard in list_weight_files(directory, entry))


def has_required_files(directory: Path) -> bool:
    """Return whether `directory` has a config, weights and any vocabulary that it needs."""
    layout = _detect_layout(directory)
    if not any(has_weights(directory, entry) for entry in _LAYOUTS.get(layout, ())):
        return False
    return (
        layout != "config.json"
        or _has_file(directory, *_VOCABULARY_PATTERNS)
        or _is_vision_only(directory)
    )


def is_probably_complete(directory: Path) -> bool:
    """Return whether `directory` also has the usual tokenizer, processor and chat template files.

    This is a heuristic, for use without the Hub's file list.
    """
    if not has_required_files(directory):
        return False
    layout = _detect_layout(directory)
    if layout == "adapter_config.json" or _is_vision_only(directory):
        return True
    if not (
        _has_file(directory, "tokenizer.json") and _has_file(directory, "tokenizer_config.json")
    ):
        return False
    if layout == "open_clip_config.json":
        return True
    config = json.loads((directory / layout).read_bytes())
    if "vision_config" in config and not _has_file(directory, "preprocessor_config.json"):
        return False
    if config.get("model_type", "").startswith(("clip", "siglip")):
        return True
    if _has_file(directory, "chat_template.*"):
        return True
    tokenizer_config = (directory / "tokenizer_config.json").read_bytes()
    return b'"chat_template"' in tokenizer_config and "vision_config" not in config


def _is_vision_only(directory: Path) -> bool:
    """Return whether the model, such as a detector, takes no text and so has no tokenizer."""
    if not (
        _has_file(directory, "config.json") and _has_file(directory, "preprocessor_config.json")
    ):
        return False
    config = json.loads((directory / "config.json").read_bytes())
    return "backbone" in config and "text_config" not in config


def _detect_layout(directory: Path) -> str:
    return next((config_file for config_file in _LAYOUTS if _has_file(directory, config_file)), "")


def _has_file(directory: Path, *patterns: str) -> bool:
    """Return whether any glob pattern matches. A snapshot's dangling symlinks do not count."""
    return any(path.exists() for pattern in patterns for path in directory.glob(pattern))
