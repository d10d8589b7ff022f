"""Inference for local models, in ONNX Runtime and in torch."""
