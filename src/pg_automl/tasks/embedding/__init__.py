"""Describing each window of a signal by a few numbers, with no need of a target."""
