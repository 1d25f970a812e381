"""What a single value means, however it is typed or spelt."""
