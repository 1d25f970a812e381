"""Predicting the time until an event, where for some rows it has not happened yet."""
