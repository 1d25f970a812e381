"""What a search has planned and tried, and the policies that decide its next step."""
