"""Parses the config of an open_clip checkpoint, for the architectures that export to ONNX."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

OPEN_CLIP_WEIGHTS = "open_clip_model.safetensors"
_REQUIRED_FILES = (OPEN_CLIP_WEIGHTS, "tokenizer.json", "tokenizer_config.json")
Modality = Literal["vision", "text"]

# The supported config keys and values. Any other changes the model in a way that is not exported.
_TOP_LEVEL_KEYS = {
    "embed_dim",
    "quick_gelu",
    "vision_cfg",
    "text_cfg",
    "custom_text",
    "init_logit_bias",
}
_VISION_KEYS = {"image_size", "layers", "width", "patch_size", "head_width"}
_TEXT_KEYS = {"context_length", "vocab_size", "width", "heads", "layers"}
_SIGLIP_VISION_OPTIONS = {"timm_model_pretrained": False, "timm_pool": "map", "timm_proj": "none"}
_SIGLIP_TEXT_OPTIONS = {
    "tokenizer_kwargs": {"clean": "canonicalize"},
    "no_causal_mask": True,
    "proj_bias": True,
    "pool_type": "last",
    "norm_kwargs": {"eps": 1e-6},
    "act_kwargs": {"approximate": "tanh"},
}

# Regular expression substitutions, in order, that map timm's and open_clip's names to one scheme.
_WEIGHT_RENAMES = {
    r"^visual\.(trunk\.)?": "vision.",
    r"^(?!vision\.|text\.|logit_)": "text.",
    r"transformer\.resblocks": "blocks",
    r"in_proj_": "qkv.",
    r"out_proj": "proj",
    r"ln_(\d)": r"norm\1",
    r"ln_(post|final)": "norm",
    r"c_fc": "fc1",
    r"c_proj": "fc2",
    r"conv1|patch_embed\.proj": "patches",
    r"positional_embedding|pos_embed": "positions",
    r"text_projection(\.weight)?$|(?<=^vision\.)proj$": "projection",
    r"text_projection": "projection",
}


@dataclass(frozen=True)
class TowerConfig:
    """The hyperparameters of a transformer encoder that its weights' shapes do not show."""

    head_dim: int
    activation: str  # An ONNX operator: Gelu, FastGelu (the tanh approximation) or QuickGelu.
    norm_epsilon: float
    is_causal: bool = False


@dataclass(frozen=True)
class Architecture:
    """The two towers of a CLIP or SigLIP model, and their preprocessing."""

    vision: TowerConfig
    text: TowerConfig
    image_size: int
    center_crops: bool  # Otherwise an image is resized to a square, ignoring its aspect ratio.
    pixel_mean: list[float]
    pixel_std: list[float]
    context_length: int


def parse_architecture(directory: Path, config: dict[str, Any]) -> Architecture | None:
    """Parse the open_clip_config.json of `directory`. Return None if it cannot be exported."""
    model, preprocess = config["model_cfg"], config.get("preprocess_cfg", {})
    resize_mode = preprocess.get("resize_mode", "shortest")
    is_supported = (
        model.keys() <= _TOP_LEVEL_KEYS
        and isinstance(model["vision_cfg"].get("image_size"), int)
        and model["text_cfg"].keys() >= _TEXT_KEYS
        and preprocess.keys() >= {"mean", "std"}
        and preprocess.get("interpolation", "bicubic") == "bicubic"
        and resize_mode in ("shortest", "squash")
        and all((directory / name).exists() for name in _REQUIRED_FILES)
    )
    if not is_supported or not (towers := _parse_towers(model)):
        return None
    return Architecture(
        *towers,
        image_size=model["vision_cfg"]["image_size"],
        center_crops=resize_mode == "shortest",
        pixel_mean=preprocess["mean"],
        pixel_std=preprocess["std"],
        context_length=model["text_cfg"]["context_length"],
    )


def normalize_weight_name(name: str) -> str:
    """Rename a stored weight to the exporter's scheme, such as "vision.blocks.0.norm1.bias"."""
    for pattern, replacement in _WEIGHT_RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _parse_towers(model: dict[str, Any]) -> tuple[TowerConfig, TowerConfig] | None:
    """Return the vision and text configs of a standard CLIP ViT or SigLIP, or else None."""
    vision, text = model["vision_cfg"], model["text_cfg"]
    text_head_dim = text["width"] // text["heads"]
    is_clip_vit = vision.keys() <= _VISION_KEYS and isinstance(vision.get("layers"), int)
    if is_clip_vit and text.keys() == _TEXT_KEYS:
        activation = "QuickGelu" if model.get("quick_gelu") else "Gelu"
        vision_config = TowerConfig(vision.get("head_width", 64), activation, 1e-5)
        return vision_config, TowerConfig(text_head_dim, activation, 1e-5, is_causal=True)
    if (
        re.fullmatch(r"vit_(base|large)_patch\d+_siglip_\d+", vision.get("timm_model_name", ""))
        and _omit_keys(vision, {"image_size", "timm_model_name"}) == _SIGLIP_VISION_OPTIONS
        and _omit_keys(text, _TEXT_KEYS | {"hf_tokenizer_name"}) == _SIGLIP_TEXT_OPTIONS
    ):
        return TowerConfig(64, "Gelu", 1e-6), TowerConfig(text_head_dim, "FastGelu", 1e-6)
    return None


def _omit_keys(config: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in keys}
