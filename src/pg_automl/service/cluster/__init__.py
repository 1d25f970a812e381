"""The segments: starting them, and handing them work."""
