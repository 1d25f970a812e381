"""The keys that users set, the grids that they write, and the space that those span."""
