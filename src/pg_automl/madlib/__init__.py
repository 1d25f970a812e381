"""MADlib's calls and tables, as a layer on top of the engine: nothing below imports it."""
