"""Writing a fit's tables, and reading them back."""
