"""What runs inside a PostgreSQL backend: it decides and stores, and never computes."""
