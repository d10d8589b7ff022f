"""Exports a Llama-like model, and SmolVLM's vision tower, as one int8 ONNX graph.

`onnx_runner` describes the graph's stages. Its metadata holds the config, tokenizer and chat
template, so that inference needs no other file.
"""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import TensorProto

from cvr_llm.models.engine.checkpoint import ChatCheckpoint, load_config, supports_batching
from cvr_llm.models.engine.export.graph_builder import Array, OnnxGraphBuilder, export_graph
from cvr_llm.models.engine.export.quantization import Quantizer
from cvr_llm.models.engine.export.transformer import TransformerBuilder
from cvr_llm.models.engine.onnx_runner import EMBEDDING_STAGE, VISION_STAGE

# Channels per Hadamard rotation (see `Quantizer`). Larger blocks spread outliers better and cost
# more per token. The decoder has the larger outliers, and the vision tower has more tokens.
_DECODER_BLOCK_SIZE = 64
_VISION_BLOCK_SIZE = 32
_ROWS_PER_CHUNK = 256  # Weights are cast to float32 in chunks, to limit peak memory.
# Regular expression substitutions from timm's names to those of transformers.
_VISION_WEIGHT_RENAMES = {
    r"^blocks": "encoder.layers",
    r"^norm": "post_layernorm",
    r"norm(\d)": r"layer_norm\1",
    r"attn\.proj": "attn.out_proj",
    r"attn": "self_attn",
}


def supports_export(directory: Path) -> bool:
    """Return whether `export_chat_model` supports the checkpoint in `directory`."""
    config = load_config(directory)
    vision_config = getattr(config, "vision_config", None)
    return (
        supports_batching(config)
        and config.get_text_config().hidden_act == "silu"
        and (vision_config is None or vision_config.hidden_act == "gelu_pytorch_tanh")
        and not hasattr(config, "quantization_config")
    )


@torch.no_grad()
def export_chat_model(directory: Path, output_directory: Path) -> None:
    """Export the checkpoint in `directory`, with any adapter merged, into `output_directory`."""
    checkpoint = ChatCheckpoint(directory, torch.float32, keep_stored_dtype=True)

    def add_nodes(graph: OnnxGraphBuilder) -> str:
        decoder = _DecoderBuilder(graph, checkpoint)
        stages: dict[int, Callable[[], str]] = {EMBEDDING_STAGE: decoder.add_embedding}
        for stage in range(len(checkpoint.decoder.layers) + 1):
            stages[stage] = partial(decoder.add_stage, stage)
        if checkpoint.supports_images:
            stages[VISION_STAGE] = partial(_add_vision_tower, graph, checkpoint)
        return _add_stage_dispatch(graph, sorted(stages.items()))

    inputs = {"stage": (np.int64, 0), "input": (np.float32, 2)}
    export_graph(output_directory, add_nodes, inputs, opset=23, metadata=_get_metadata(checkpoint))


def _add_stage_dispatch(
    graph: OnnxGraphBuilder, stages: list[tuple[int, Callable[[], str]]]
) -> str:
    """Select a stage with a binary tree of If nodes, so that all stages share one session."""
    if len(stages) == 1:
        _, add_stage = stages[0]
        return add_stage()
    middle = len(stages) // 2
    lower = graph.build_graph(partial(_add_stage_dispatch, graph, stages[:middle]))
    upper = graph.build_graph(partial(_add_stage_dispatch, graph, stages[middle:]))
    is_lower = graph.add_node("Less", "stage", np.array(stages[middle][0]))
    return graph.add_node("If", is_lower, then_branch=lower, else_branch=upper)


def _get_metadata(checkpoint: ChatCheckpoint) -> dict[str, str]:
    rope, tokenizer = checkpoint.decoder.rotary_emb, checkpoint.tokenizer.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.no_truncation()
    fields = ("source", "added_tokens", "supports_images", "context_length")
    template = {name: getattr(checkpoint.chat_template, name) for name in fields}
    return {
        "config": json.dumps(asdict(checkpoint.get_model_config())),
        "rope": json.dumps([rope.inv_freq.tolist(), rope.attention_scaling]),
        "tokenizer": tokenizer.to_str(),
        "special_tokens": json.dumps(checkpoint.tokenizer.special_tokens_map),
        "chat_template": json.dumps(template),
    }


class _DecoderBuilder:
    """Adds the stages of a transformers Llama-like decoder. Tensors are [tokens, channels]."""

    def __init__(self, graph: OnnxGraphBuilder, checkpoint: ChatCheckpoint) -> None:
        self._op, self._decoder = graph.add_node, checkpoint.decoder
        self._lm_head = checkpoint.model.lm_head
        self._quantizer = _create_quantizer(graph, _DECODER_BLOCK_SIZE)

    def add_embedding(self) -> str:
        """Look up token IDs [tokens, 1] in the embedding table, which is stored in float16."""
        op, table = self._op, self._decoder.embed_tokens.weight.detach().half().numpy()
        token_ids = op("Cast", op("Reshape", "input", np.array([-1])), to=TensorProto.INT64)
        return op("Cast", op("Gather", table, token_ids), to=TensorProto.FLOAT)

    def add_stage(self, index: int) -> str:
        """Add layer `index - 1` after its attention, then layer `index` before its attention."""
        layers = self._decoder.layers
        x = self._add_output_and_mlp(layers[index - 1]) if index > 0 else "input"
        if index == len(layers):
            return self._add_linear(self._add_rms_norm(x, self._decoder.norm), self._lm_head)
        return self._op("Concat", x, *self._add_qkv(x, layers[index]), axis=1)

    def _add_qkv(self, x: str, layer: Any) -> list[str]:
        attention = layer.self_attn
        projections = [attention.q_proj, attention.k_proj, attention.v_proj]
        qkv = self._add_linear(self._add_rms_norm(x, layer.input_layernorm), *projections)
        if not hasattr(attention, "q_norm"):
            return [qkv]
        query, key, value = self._split(qkv, [linear.out_features for linear in projections])
        query = self._add_head_norm(query, attention.q_norm)
        return [query, self._add_head_norm(key, attention.k_norm), value]

    def _add_output_and_mlp(self, layer: Any) -> str:
        op, o_proj, mlp = self._op, layer.self_attn.o_proj, layer.mlp
        x, attended = self._split("input", [o_proj.out_features, o_proj.in_features])
        x = op("Add", x, self._add_linear(attended, o_proj))
        normed = self._add_rms_norm(x, layer.post_attention_layernorm)
        gate_up = self._add_linear(normed, mlp.gate_proj, mlp.up_proj)
        gate, up = self._split(gate_up, [mlp.up_proj.out_features] * 2)
        hidden = op("Mul", op("QuickGelu", gate, alpha=1.0), up)  # With alpha 1, this is SiLU.
        return op("Add", x, self._add_linear(hidden, mlp.down_proj))

    def _add_linear(self, x: str, *linears: Any) -> str:
        """Add torch Linear modules as one fused layer, whose output concatenates theirs."""
        chunks = [chunk for linear in linears for chunk in linear.weight.split(_ROWS_PER_CHUNK)]
        biases = [linear.bias for linear in linears if linear.bias is not None]
        bias = _to_numpy(torch.cat(biases)) if biases else None
        return self._quantizer.add_linear(x, map(_to_numpy, chunks), bias)

    def _add_head_norm(self, x: str, norm: Any) -> str:
        heads = self._op("Reshape", x, np.array([0, -1, len(norm.weight)]))
        return self._op("Flatten", self._add_rms_norm(heads, norm))

    def _add_rms_norm(self, x: str, norm: Any) -> str:
        weight = _to_numpy(norm.weight)
        return self._op("RMSNormalization", x, weight, epsilon=norm.variance_epsilon)

    def _split(self, x: str, sizes: list[int]) -> list[str]:
        return [
            self._op("Slice", x, np.array([end - size]), np.array([end]), np.array([-1]))
            for end, size in zip(np.cumsum(sizes), sizes, strict=True)
        ]


def _add_vision_tower(graph: OnnxGraphBuilder, checkpoint: ChatCheckpoint) -> str:
    """Add SmolVLM's SigLIP tower and connector: pixels -> [image tokens, hidden_size]."""
    tower, connector = checkpoint.model.model.vision_model, checkpoint.model.model.connector
    image_size = checkpoint.get_model_config().image_size
    quantizer = _create_quantizer(graph, _VISION_BLOCK_SIZE)
    head_dim = tower.encoder.layers[0].self_attn.head_dim
    get_weight = partial(_get_vision_weight, tower)
    builder = TransformerBuilder(
        graph, get_weight, quantizer, head_dim, "FastGelu", tower.config.layer_norm_eps
    )
    kernel, offsets = _fold_normalization(tower, checkpoint.processor.image_processor, image_size)
    x = graph.add_node("Add", builder.add_patch_projection("input", image_size, kernel), offsets)
    for index in range(len(tower.encoder.layers)):
        x = builder.add_self_attention(x, f"blocks.{index}")
        x = builder.add_mlp(x, f"blocks.{index}.norm2", f"blocks.{index}.mlp")
    x = builder.add_layer_norm(x, "norm")
    # The connector: a pixel shuffle, then a linear layer without bias.
    x = builder.add_window_partition(x, image_size // tower.patch_size, connector.scale_factor)
    x = quantizer.add_linear(x, [_to_numpy(connector.modality_projection.proj.weight)], None)
    return graph.add_node("Squeeze", x, np.array([0]))


def _get_vision_weight(tower: Any, name: str) -> Array:
    """Return a weight of transformers' vision tower by timm's name for it."""
    for timm_name, transformers_name in _VISION_WEIGHT_RENAMES.items():
        name = re.sub(timm_name, transformers_name, name)
    parts = ("q_proj", "k_proj", "v_proj") if "qkv" in name else ("",)
    return _to_numpy(torch.cat([tower.get_parameter(name.replace("qkv", part)) for part in parts]))


def _fold_normalization(tower: Any, image_processor: Any, image_size: int) -> tuple[Array, Array]:
    """Return the kernel and the offsets [patches, width] that embed unnormalized pixels.

    The embedding is affine in the pixels, so the offsets are the embedding of a black image.
    """
    embeddings, grid_size = tower.embeddings.float(), image_size // tower.patch_size
    mean, std = torch.tensor(image_processor.image_mean), torch.tensor(image_processor.image_std)
    black_image = (-mean / std)[None, :, None, None].expand(-1, -1, image_size, image_size)
    offsets = embeddings(black_image, torch.ones(1, grid_size, grid_size, dtype=torch.bool))[0]
    kernel = embeddings.patch_embedding.weight.permute(0, 2, 3, 1)
    return _to_numpy(kernel * image_processor.rescale_factor / std), _to_numpy(offsets)


def _create_quantizer(graph: OnnxGraphBuilder, block_size: int) -> Quantizer:
    """Return the chat models' quantizer. With `reduce_range`, one export suits every CPU."""

    def matmul(left: Array, right: Array) -> Array:
        return _to_numpy(torch.from_numpy(left) @ torch.from_numpy(right))

    return Quantizer(graph, block_size, reduce_range=True, normalize_first=True, matmul=matmul)


def _to_numpy(tensor: torch.Tensor) -> Array:
    return np.asarray(tensor.detach().float().numpy())
