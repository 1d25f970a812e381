"""Ridge and logistic regression."""

from pg_automl.models.linear.family import Linear

__all__ = ["Linear"]
