"""How a client talks to the service."""
