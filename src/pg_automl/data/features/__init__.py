"""A row's features: learning them, encoding them, and comparing them with training."""
