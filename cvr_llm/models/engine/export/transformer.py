"""ONNX layers of a pre-norm transformer encoder: the towers of CLIP, SigLIP and SmolVLM."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from cvr_llm.models.engine.export.graph_builder import Array, OnnxGraphBuilder
from cvr_llm.models.engine.export.quantization import Quantizer
from cvr_llm.models.engine.export.token_merging import TokenMerger


@dataclass
class TransformerBuilder:
    """Adds an encoder's layers to a graph. Hidden states are [batch, tokens, width].

    Attributes:
        graph: The graph under construction.
        get_weight: Returns a float32 weight by timm's name, such as "blocks.0.attn.qkv.bias".
        quantizer: Adds the linear layers in int8. With None, they are float32.
        head_dim: The size of an attention head.
        activation: The ONNX operator in the MLPs.
        norm_epsilon: The epsilon of the layer norms.
        is_causal: Whether self-attention is causal.
        merger: Once set, it computes attention, because it must track merged tokens.
    """

    graph: OnnxGraphBuilder
    get_weight: Callable[[str], Array]
    quantizer: Quantizer | None
    head_dim: int
    activation: str
    norm_epsilon: float
    is_causal: bool = False
    merger: TokenMerger | None = None

    def add_patch_projection(self, pixels: str, image_size: int, kernel: Array) -> str:
        """Convolve RGB `pixels` with `kernel` [width, patch, patch, 3], as one matrix product."""
        op, patch_size = self.graph.add_node, kernel.shape[1]
        patches = op(
            "Cast", self.add_window_partition(pixels, image_size, patch_size), to=TensorProto.FLOAT
        )
        return op("MatMul", patches, kernel.reshape(len(kernel), -1).T)

    def add_window_partition(self, grid: str, grid_size: int, window_size: int) -> str:
        """Cut a row-major square grid of vectors into squares: [batch, windows, window values]."""
        op, count = self.graph.add_node, grid_size // window_size
        x = op("Reshape", grid, np.array([0, count, window_size, count, -1]))
        x = op("Transpose", x, perm=[0, 1, 3, 2, 4])
        return op("Reshape", x, np.array([0, count**2, -1]))

    def add_self_attention(self, x: str, block: str, output_token: int | None = None) -> str:
        """Add x + attention(norm1(x)). With `output_token`, compute only that token's output."""
        op = self.graph.add_node
        query_input = normed = self.add_layer_norm(x, f"{block}.norm1")
        if output_token is not None:
            x = op("Gather", x, np.array([output_token]), axis=1)
            query_input = op("Gather", normed, np.array([output_token]), axis=1)
        query, key, value = self.add_linears(f"{block}.attn.qkv", query_input, normed, normed)
        attended = self.add_attention(query, key, value, self.is_causal and output_token is None)
        return op("Add", x, *self.add_linears(f"{block}.attn.proj", attended))

    def add_attention(self, query: str, key: str, value: str, is_causal: bool = False) -> str:
        """Add multi-head scaled dot-product attention."""
        if self.merger:
            return self.merger.add_attention(query, key, value, self.head_dim)
        head_count = len(self.get_weight("norm.weight")) // self.head_dim
        attributes = {"num_heads": head_count, "unidirectional": int(is_causal)}
        return self.graph.add_node("MultiHeadAttention", query, key, value, **attributes)

    def add_mlp(self, x: str, norm: str, mlp: str, quantize: bool = True) -> str:
        """Add x + mlp(norm(x)), where `norm` and `mlp` name the layers."""
        op = self.graph.add_node
        (hidden,) = self.add_linears(f"{mlp}.fc1", self.add_layer_norm(x, norm), quantize=quantize)
        (output,) = self.add_linears(f"{mlp}.fc2", op(self.activation, hidden), quantize=quantize)
        return op("Add", x, output)

    def add_linears(self, name: str, *inputs: str, quantize: bool = True) -> list[str]:
        """Add a linear layer for each input. The layers' weights are stacked under `name`."""
        op = self.graph.add_node
        weights = np.split(self.get_weight(f"{name}.weight"), len(inputs))
        biases = np.split(self.get_weight(f"{name}.bias"), len(inputs))
        layers = zip(inputs, weights, biases, strict=True)
        if quantize and self.quantizer:
            return [self.quantizer.add_linear(x, [weight], bias) for x, weight, bias in layers]
        return [op("Add", op("MatMul", x, weight.T), bias) for x, weight, bias in layers]

    def add_layer_norm(self, x: str, name: str) -> str:
        """Add the layer norm called `name`."""
        weight, bias = self.get_weight(f"{name}.weight"), self.get_weight(f"{name}.bias")
        return self.graph.add_node("LayerNormalization", x, weight, bias, epsilon=self.norm_epsilon)
