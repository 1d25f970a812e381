"""Writing a model as the body of a PL/pgSQL function that needs nothing else."""
