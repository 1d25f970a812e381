"""The path under which users import `Predictor`."""

from pg_automl.inference.predictor import Predictor

__all__ = ["Predictor"]
