"""Pure logic that both the backend and the service use. Standard library only."""
