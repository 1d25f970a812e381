"""Forecasting the next steps of many series."""
