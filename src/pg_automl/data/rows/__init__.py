"""Which rows count, and how they relate to each other."""
