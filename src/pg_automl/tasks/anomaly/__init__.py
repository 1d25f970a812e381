"""Scoring how unlike normal each row is."""
