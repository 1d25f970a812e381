"""Members that forecast a series from the window of its latest values."""
