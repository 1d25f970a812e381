"""The forecasting benchmark: its sets and scores, pg_automl, and the peers."""
