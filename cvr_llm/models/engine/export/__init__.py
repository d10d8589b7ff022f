"""Export of transformer weights to ONNX graphs, optionally quantized to int8."""
