"""The service's part of a fit: completing the plan, and running its rounds."""
