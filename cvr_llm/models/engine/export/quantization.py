"""W8A8 linear layers: int8 weights per output channel, and dynamic int8 activations per token.

A few activation channels of a transformer can be thousands of times larger than the rest. As in
QuaRot, a block Hadamard rotation of both operands, which leaves their product unchanged, spreads
these outliers before quantization. Per-token scales also make outputs independent of the batch.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cvr_llm.arrays import build_hadamard_matrix
from cvr_llm.models.engine.export.graph_builder import Array, OnnxGraphBuilder, export_graph

_INT8_MAX = 127
_UNIT_SCALE = np.array(1 / _INT8_MAX, np.float32)  # Quantizes the range -1..1.
_ZERO_POINT = np.array(128, np.uint8)  # Activations are stored as uint8.
_ONE = np.array(1, np.float32)


def quantize_weights(weight: Array, reduce_range: bool) -> tuple[Array, Array]:
    """Quantize `weight` [out, in]. Return int8 values [in, out] and scales [out].

    Args:
        weight: A float32 matrix.
        reduce_range: Make the sum of each adjacent pair of weights fit in int8 too. Plain AVX2
            adds pairs of products in int16, which would otherwise saturate. This keeps half a bit
            more precision than halving every weight.
    """
    max_abs = np.abs(weight).max(axis=1)
    if reduce_range:
        max_abs = np.maximum(max_abs, np.abs(weight[:, 0::2] + weight[:, 1::2]).max(axis=1))
    scales = max_abs.clip(1e-12) / _INT8_MAX
    return np.round(weight / scales[:, None]).astype(np.int8).T, scales


@dataclass
class Quantizer:
    """Adds int8 linear layers to a graph.

    Attributes:
        graph: The graph under construction.
        max_block_size: The most channels to rotate together, a power of two.
        reduce_range: See `quantize_weights`.
        normalize_first: Compute (x / max) * 127 instead of x / (max / 127). The two round
            differently, so changing this for a model changes its cached outputs.
        matmul: Rotates the weights. Libraries round differently, so changing this for a model
            also changes its cached outputs.
    """

    graph: OnnxGraphBuilder
    max_block_size: int
    reduce_range: bool
    normalize_first: bool = False
    matmul: Callable[[Array, Array], Array] = np.matmul
    # Layers with the same input, such as query, key and value, quantize it once.
    _quantized_inputs: dict[str, tuple[str, str]] = field(default_factory=dict)

    def add_linear(self, x: str, weight_chunks: Iterable[Array], bias: Array | None) -> str:
        """Add x @ weight.T + bias: [..., in] -> [..., out].

        `weight_chunks` yields the rows of the weight [out, in], in pieces, to limit memory use.
        """
        op = self.graph.add_node
        quantized_chunks = []
        for chunk in weight_chunks:
            block_size = math.gcd(self.max_block_size, chunk.shape[1])
            blocks = self.matmul(chunk.reshape(-1, block_size), build_hadamard_matrix(block_size))
            rotated = blocks.reshape(chunk.shape)
            quantized_chunks.append(quantize_weights(rotated, self.reduce_range))
        weight, weight_scales = map(np.hstack, zip(*quantized_chunks, strict=True))
        if x not in self._quantized_inputs:
            self._quantized_inputs[x] = self._quantize_activations(x, block_size)
        values, token_scales = self._quantized_inputs[x]
        shared_scale = _UNIT_SCALE if self.normalize_first else _ONE
        y = op("MatMulIntegerToFloat", values, weight, shared_scale, weight_scales, _ZERO_POINT)
        y = op("Mul", y, token_scales)
        return y if bias is None else op("Add", y, bias)

    def _quantize_activations(self, x: str, block_size: int) -> tuple[str, str]:
        """Rotate and quantize `x` [..., in]. Return uint8 values and scales [..., 1]."""
        op, last_axis = self.graph.add_node, np.array([-1])
        shape = op("Shape", x)
        blocks = op("Reshape", x, np.array([-1, block_size]))
        rotated = op("Reshape", op("MatMul", blocks, build_hadamard_matrix(block_size)), shape)
        if self.normalize_first:
            max_abs = op("ReduceMax", op("Abs", rotated), last_axis)
            normalized = op("Div", rotated, max_abs)
            return op("QuantizeLinear", normalized, _UNIT_SCALE, _ZERO_POINT), max_abs
        maximum, minimum = op("ReduceMax", rotated, last_axis), op("ReduceMin", rotated, last_axis)
        scales = op("Mul", op("Max", maximum, op("Neg", minimum)), _UNIT_SCALE)
        rows, row_scales = op("Flatten", rotated, axis=-1), op("Reshape", scales, np.array([-1]))
        zero_points = op("Expand", _ZERO_POINT, op("Shape", row_scales))
        values = op("QuantizeLinear", rows, row_scales, zero_points, axis=0)
        return op("Reshape", values, shape), scales


def export_saturation_probe(directory: Path) -> None:
    """Export a graph that sums each row of uint8 [rows, 64], minus the zero point.

    It multiplies by the largest int8 weights, so its result is wrong where products saturate.
    """
    weight, scales = np.full((64, 16), _INT8_MAX, np.int8), np.full(16, _UNIT_SCALE)

    def add_nodes(graph: OnnxGraphBuilder) -> str:
        return graph.add_node("MatMulIntegerToFloat", "input", weight, _ONE, scales, _ZERO_POINT)

    export_graph(directory, add_nodes, {"input": (np.uint8, 2)})
