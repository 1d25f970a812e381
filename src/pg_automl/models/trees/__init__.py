"""Forests: decision trees as checked tensors."""
