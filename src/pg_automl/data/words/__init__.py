"""From free text to a few numbers: its terms, their topics, and what they say of the target."""
