"""Predicting a class or a number, for the rows of a table or the readings of a stream."""
