"""The handlers of MADlib's SQL functions. They run in the backend: standard library only."""
