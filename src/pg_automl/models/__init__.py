"""Model families: the only code that knows an architecture."""
