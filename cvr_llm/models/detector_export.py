"""Exports DETR with a ResNet-50 backbone to float32 ONNX, directly from its safetensors file.

Unlike tracing, this needs no torch. The graph takes normalized `pixels` [1, 3, height, width] and
the feature map's `positions` [1, cells, 256]. For each of 100 queries it returns the 92 class
logits, followed by the box: [1, 100, 96].
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import safe_open

from cvr_llm.models.engine.export.graph_builder import Array, OnnxGraphBuilder, export_graph
from cvr_llm.models.engine.export.transformer import TransformerBuilder

_BLOCK_COUNTS = (3, 4, 6, 3)  # of the backbone's stages
_LAYER_COUNT = 6  # of the encoder, and of the decoder
_HEAD_COUNT = 8
_HEAD_DIM = 32
_NORM_EPSILON = 1e-5


def export_detector(weights_path: Path, directory: Path) -> None:
    """Write the checkpoint at `weights_path` into `directory`, for `load_session`."""
    with safe_open(weights_path, "np") as weights:
        inputs = {"pixels": (np.float32, 4), "positions": (np.float32, 3)}
        export_graph(directory, partial(_add_detector, weights.get_tensor), inputs)


def _add_detector(get_weight: Callable[[str], Array], graph: OnnxGraphBuilder) -> str:
    op = graph.add_node
    layers = TransformerBuilder(graph, get_weight, None, _HEAD_DIM, "Relu", _NORM_EPSILON)
    projection = [get_weight(f"model.input_projection.{name}") for name in ("weight", "bias")]
    features = op("Conv", _add_backbone(layers, "pixels"), *projection)
    memory = op("Transpose", op("Reshape", features, np.array([0, 0, -1])), perm=[0, 2, 1])
    for index in range(_LAYER_COUNT):
        layer, query = f"model.encoder.layers.{index}", op("Add", memory, "positions")
        memory = _add_attention(layers, f"{layer}.self_attn", memory, query, query, memory)
        memory = _add_mlp(layers, layer, memory)

    memory_key = op("Add", memory, "positions")
    query_positions = get_weight("model.query_position_embeddings.weight")[None]
    x = op("Identity", np.zeros_like(query_positions))
    for index in range(_LAYER_COUNT):
        layer, query = f"model.decoder.layers.{index}", op("Add", x, query_positions)
        x = _add_attention(layers, f"{layer}.self_attn", x, query, query, x)
        query = op("Add", x, query_positions)
        x = _add_attention(layers, f"{layer}.encoder_attn", x, query, memory_key, memory)
        x = _add_mlp(layers, layer, x)
    x = layers.add_layer_norm(x, "model.decoder.layernorm")

    (logits,) = layers.add_linears("class_labels_classifier", x)
    for index, activation in enumerate(["Relu", "Relu", "Sigmoid"]):
        x = op(activation, *layers.add_linears(f"bbox_predictor.layers.{index}", x))
    return op("Concat", logits, x, axis=-1)


def _add_backbone(layers: TransformerBuilder, pixels: str) -> str:
    """Add ResNet-50: [1, 3, height, width] -> [1, 2048, height / 32, width / 32], rounded up."""
    op = layers.graph.add_node

    def get_weight(name: str) -> Array:
        return layers.get_weight(f"model.backbone.conv_encoder.model.{name}")

    def add_convolution(x: str, name: str, norm: str, stride: int = 1) -> str:
        """Add the convolution `name`, with the batch norm `norm` folded into it."""
        scale = get_weight(f"{norm}.weight") / np.sqrt(
            get_weight(f"{norm}.running_var") + _NORM_EPSILON
        )
        bias = get_weight(f"{norm}.bias") - scale * get_weight(f"{norm}.running_mean")
        kernel = get_weight(f"{name}.weight") * scale[:, None, None, None]
        return op("Conv", x, kernel, bias, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    x = op("Relu", add_convolution(pixels, "conv1", "bn1", stride=2))
    x = op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, block_count in enumerate(_BLOCK_COUNTS, start=1):
        for index in range(block_count):
            block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = op("Relu", add_convolution(x, f"{block}.conv1", f"{block}.bn1"))
            y = op("Relu", add_convolution(y, f"{block}.conv2", f"{block}.bn2", stride))
            if index == 0:
                x = add_convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = op("Relu", op("Add", add_convolution(y, f"{block}.conv3", f"{block}.bn3"), x))
    return x


def _add_attention(layers: TransformerBuilder, name: str, x: str, *inputs: str) -> str:
    """Add norm(x + attention(inputs)), where `inputs` are the query, the key and the value."""
    op, pairs = layers.graph.add_node, zip("qkv", inputs, strict=True)
    projected = [layers.add_linears(f"{name}.{role}_proj", tensor)[0] for role, tensor in pairs]
    attended = op("MultiHeadAttention", *projected, num_heads=_HEAD_COUNT)
    (output,) = layers.add_linears(f"{name}.out_proj", attended)
    return layers.add_layer_norm(op("Add", x, output), f"{name}_layer_norm")


def _add_mlp(layers: TransformerBuilder, layer: str, x: str) -> str:
    """Add norm(x + mlp(x))."""
    op = layers.graph.add_node
    hidden = op("Relu", *layers.add_linears(f"{layer}.fc1", x))
    (output,) = layers.add_linears(f"{layer}.fc2", hidden)
    return layers.add_layer_norm(op("Add", x, output), f"{layer}.final_layer_norm")
