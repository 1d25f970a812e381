"""MADlib's step-by-step calls and tables, as thin layers over the one engine."""
