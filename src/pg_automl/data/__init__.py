"""From the columns that a backend sends to the batches that a network reads."""
