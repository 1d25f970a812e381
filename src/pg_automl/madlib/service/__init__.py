"""The service's answers to `madlib.requests`."""
