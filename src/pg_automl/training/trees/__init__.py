"""Growing trees, with LightGBM and scikit-learn. Neither is ever given stored bytes."""
