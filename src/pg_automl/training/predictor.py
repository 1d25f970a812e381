"""The path under which users import `Predictor`."""

from pg_automl.serving.predictor import Predictor

__all__ = ["Predictor"]
