"""Tune and train PyTorch models from SQL."""

__version__ = "0.3.0"
