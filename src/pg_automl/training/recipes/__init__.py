"""Recipes: small additions to the training loop, each with its state in the checkpoint."""
