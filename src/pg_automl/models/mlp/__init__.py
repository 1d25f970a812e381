"""Feed-forward networks for tables."""

from pg_automl.models.mlp.family import Mlp

__all__ = ["Mlp"]
