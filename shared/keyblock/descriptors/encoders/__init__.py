"""Pretrained encoders: one export to ONNX, then inference without PyTorch."""
