"""Layers that change no value, and keep TensorRT for RTX from fusing steps into a wrong kernel."""
