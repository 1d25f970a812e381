"""Gaussian process regression for small tables."""

from pg_automl.models.gaussian_process.family import GaussianProcess

__all__ = ["GaussianProcess"]
