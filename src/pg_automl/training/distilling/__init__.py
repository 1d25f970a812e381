"""Teaching a small model the predictions of a large one, so that it can be compiled."""
