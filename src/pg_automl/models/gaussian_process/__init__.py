"""Gaussian process regression for small tables."""
