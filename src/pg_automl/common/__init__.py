"""What every layer shares: errors, limits, JSON, seeds and the description of data."""
