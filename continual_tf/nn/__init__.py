"""Layers, fast kernels and frozen features."""
