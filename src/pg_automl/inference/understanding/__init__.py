"""What is asked of a model beside its predictions: why, how sure, and on what rows."""
