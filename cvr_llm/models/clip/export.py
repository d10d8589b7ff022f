"""Exports a CLIP or SigLIP tower to ONNX, directly from its safetensors file.

Unlike tracing, this needs no torch, and the last block computes only the output token. Optional
layers (class token, pre-norm, attention pooling) are added if the checkpoint has their weights.
"""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import safe_open

from cvr_llm.models.clip.architecture import Architecture, Modality, normalize_weight_name
from cvr_llm.models.clip.schedules import MergeSchedule
from cvr_llm.models.engine.export.graph_builder import Array, OnnxGraphBuilder, export_graph
from cvr_llm.models.engine.export.quantization import Quantizer
from cvr_llm.models.engine.export.token_merging import TokenMerger
from cvr_llm.models.engine.export.transformer import TransformerBuilder

_ROTATION_BLOCK_SIZE = 16


class TowerExporter:
    """Exports one tower, whose output is [batch, 1, dim].

    The vision tower takes uint8 pixels [batch, size, size, 3]. The text tower takes token
    embeddings [batch, tokens, width]. SigLIP's pads them by repeating the last one.

    Args:
        weights_path: An open_clip safetensors file.
        architecture: Its parsed config.
        modality: The tower to export.
        schedule: The blocks that merge tokens, and how many they keep.
    """

    def __init__(
        self,
        weights_path: Path,
        architecture: Architecture,
        modality: Modality,
        schedule: MergeSchedule,
    ) -> None:
        self._weights_path, self._architecture = weights_path, architecture
        self._modality, self._schedule = modality, schedule
        with safe_open(weights_path, "np") as weights:
            self._stored_names = {
                normalize_weight_name(name).removeprefix(f"{modality}."): name
                for name in weights.keys()  # noqa: SIM118 (not a dict)
            }

    def export(self, directory: Path, bits: int) -> None:
        """Write the tower into `directory`. `bits` is 32, 8, or 7 for reduced-range int8."""
        is_vision = self._modality == "vision"

        def add_nodes(graph: OnnxGraphBuilder) -> str:
            quantizer = None if bits == 32 else Quantizer(graph, _ROTATION_BLOCK_SIZE, bits == 7)
            config = asdict(getattr(self._architecture, self._modality))
            tower = TransformerBuilder(graph, self._load_weight, quantizer, **config)
            if quantizer and tower.activation == "Gelu":
                tower.activation = "FastGelu"  # The difference is below the quantization error.
            return self._add_vision_tower(tower) if is_vision else self._add_text_tower(tower)

        export_graph(
            directory, add_nodes, {"input": (np.uint8, 4) if is_vision else (np.float32, 3)}
        )

    def _add_vision_tower(self, tower: TransformerBuilder) -> str:
        op, architecture = tower.graph.add_node, self._architecture
        # Pixel normalization is folded into the kernel and the position embeddings.
        mean, std = 255 * np.array([architecture.pixel_mean, architecture.pixel_std], np.float32)
        kernel = self._load_weight("patches.weight").transpose(0, 2, 3, 1) / std
        patch_count = (architecture.image_size // kernel.shape[1]) ** 2
        offsets = self._load_weight("positions").reshape(-1, len(kernel)).copy()
        offsets[-patch_count:] -= (kernel * mean).sum(axis=(1, 2, 3))
        if "patches.bias" in self._stored_names:
            offsets += self._load_weight("patches.bias")
        x = tower.add_patch_projection("input", architecture.image_size, kernel)
        has_class_token = "class_embedding" in self._stored_names
        if has_class_token:
            x = op("Pad", x, np.array([0, 1, 0, 0, 0, 0]))  # Prepend a token of zeros.
            offsets[0] += self._load_weight("class_embedding")
        x = op("Add", x, offsets)
        if "ln_pre.weight" in self._stored_names:
            x = tower.add_layer_norm(x, "ln_pre")
        if has_class_token:
            return self._add_projection(tower, self._add_blocks(tower, x, output_token=0))
        return self._add_attention_pooling(tower, self._add_blocks(tower, x, output_token=None))

    def _add_text_tower(self, tower: TransformerBuilder) -> str:
        op, positions = tower.graph.add_node, self._load_weight("positions")
        length = op("Shape", "input", start=1, end=2)
        if tower.is_causal:
            x = op("Add", "input", op("Slice", positions, np.array([0]), length))
        else:
            pads = op("Mul", op("Sub", np.array([len(positions)]), length), np.array([0, 1]))
            x = op("Add", op("Pad", "input", pads, "", np.array([1]), mode="edge"), positions)
        return self._add_projection(tower, self._add_blocks(tower, x, output_token=-1))

    def _add_blocks(self, tower: TransformerBuilder, x: str, output_token: int | None) -> str:
        """Add all blocks and the final norm. With `output_token`, only that token is returned."""
        block_count = sum(
            name.startswith("blocks.") and "norm1.bias" in name for name in self._stored_names
        )
        for index in range(block_count):
            block, is_last = f"blocks.{index}", index == block_count - 1
            if index in self._schedule and not tower.merger:
                tower.merger = TokenMerger(tower.graph, x, keep_last=output_token == -1)
            x = tower.add_self_attention(x, block, output_token if is_last else None)
            if index in self._schedule:
                x = self._add_merge(tower, x, index)
            x = tower.add_mlp(x, f"{block}.norm2", f"{block}.mlp")
        return tower.add_layer_norm(x, "norm")

    def _add_merge(self, tower: TransformerBuilder, x: str, block_index: int) -> str:
        assert tower.merger
        op, keep_count = tower.graph.add_node, np.array([self._schedule[block_index]])
        features = tower.add_layer_norm(x, f"blocks.{block_index}.norm2")
        if self._modality == "text":  # The schedule counts tokens beyond the text's own length.
            requested_count = op("Add", op("Shape", "input", start=1, end=2), keep_count)
            total_count = op("Min", requested_count, op("Shape", x, start=1, end=2))
            return tower.merger.add_merge(x, features, total_count)
        is_last_merge = block_index == max(self._schedule)
        pool_scores = self._add_pooling_scores(tower, x) if is_last_merge else ""
        return tower.merger.add_merge(x, features, keep_count, pool_scores)

    def _add_pooling_scores(self, tower: TransformerBuilder, x: str) -> str:
        """Add the attention logits [batch, tokens, heads] that the pooling head would give `x`."""
        load = self._load_weight
        query = load("attn_pool.q.weight") @ load("attn_pool.latent").ravel()
        query += load("attn_pool.q.bias")
        # The query is constant, so it is folded into the key projection.
        key_weight = load("attn_pool.kv.weight")[: len(query)]
        folded = (query[:, None] * key_weight).reshape(-1, tower.head_dim, len(query)).sum(axis=1)
        normed = tower.add_layer_norm(x, "norm")
        return tower.graph.add_node("MatMul", normed, folded.T / tower.head_dim**0.5)

    def _add_attention_pooling(self, tower: TransformerBuilder, x: str) -> str:
        """Add SigLIP's head: a learned query attends to all patches. One token stays float32."""
        op = tower.graph.add_node
        shape = op("Concat", op("Shape", x, end=1), np.array([1, 1]), axis=0)  # [batch, 1, 1]
        latent = op("Expand", self._load_weight("attn_pool.latent"), shape)
        (query,) = tower.add_linears("attn_pool.q", latent, quantize=False)
        key, value = tower.add_linears("attn_pool.kv", x, x)
        attended = tower.add_attention(query, key, value)
        (x,) = tower.add_linears("attn_pool.proj", attended, quantize=False)
        return tower.add_mlp(x, "attn_pool.norm", "attn_pool.mlp", quantize=False)

    def _add_projection(self, tower: TransformerBuilder, x: str) -> str:
        op, weight = tower.graph.add_node, self._load_weight("projection")
        if "projection.bias" in self._stored_names:  # A Linear layer, stored as [out, in].
            return op("Add", op("MatMul", x, weight.T), self._load_weight("projection.bias"))
        return op("MatMul", x, weight)

    def _load_weight(self, name: str) -> Array:
        # Reopened for each weight, because an open file keeps its mapped pages resident.
        with safe_open(self._weights_path, "np") as weights:
            return np.asarray(weights.get_tensor(self._stored_names[name]), np.float32)
