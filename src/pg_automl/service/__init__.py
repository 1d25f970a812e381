"""The process between backends and segments. It has no connection to any database."""
