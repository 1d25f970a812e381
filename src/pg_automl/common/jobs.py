"""What backends and their clients agree on about searches that outlive a call."""

LOCK_CLASS = 0x616D6C
"""A search is alive while some connection holds the advisory lock (this, its table's OID)."""
