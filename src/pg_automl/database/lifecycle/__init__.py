"""What becomes of a fit: it is listed, replaced, queued as a job, or published."""
