"""Where PL/Python enters: the only code that holds `plpy`."""
