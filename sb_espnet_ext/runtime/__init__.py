"""Execution of a stored network: ONNX Runtime or torch, batching and chunking."""
