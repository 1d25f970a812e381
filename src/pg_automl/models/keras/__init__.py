"""Keras's JSON description of a model, built in torch.

Tensors keep Keras's layout, weights and activations alike, so that trained Keras weights load
as they are.
"""

from pg_automl.models.keras.family import Keras, Shapes, signature

__all__ = ["Keras", "Shapes", "signature"]
