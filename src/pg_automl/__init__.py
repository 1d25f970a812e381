"""Tune and train PyTorch models from SQL."""

__version__ = "0.2.0"
