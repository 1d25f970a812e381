"""The bank form of signal_net."""
