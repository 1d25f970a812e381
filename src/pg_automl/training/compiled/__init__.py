"""Where torch meets the kernel. Importing this compiles all of it, or loads it from the cache."""

from pg_automl.training.compiled.convolution import compiled_convolution
from pg_automl.training.compiled.mlp import CompiledSteps

__all__ = ["CompiledSteps", "compiled_convolution"]
