"""The backend's part, played by the client, for a server that cannot have the extension."""
