"""The command line, the installer and the sandbox."""
