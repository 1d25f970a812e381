"""Streams: a long table of readings, turned into rows that the families of tables can learn."""
