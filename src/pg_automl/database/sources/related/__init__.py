"""Features from the tables that keys reach, computed in SQL as of each example's time."""
