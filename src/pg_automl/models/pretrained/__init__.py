"""Frozen networks from elsewhere, which turn an image or a text into a vector of features."""
