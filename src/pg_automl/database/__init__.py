"""The database's side of every call. It decides and stores, and never computes."""
