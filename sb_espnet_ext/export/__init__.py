"""Conversion of trained modules to ONNX, and quantization."""
