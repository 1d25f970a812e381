"""The training loop with its optimizers, losses, recipes and stored models."""
