"""Reading users' tables and rows."""
