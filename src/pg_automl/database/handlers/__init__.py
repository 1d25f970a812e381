"""A handler for each SQL function."""
