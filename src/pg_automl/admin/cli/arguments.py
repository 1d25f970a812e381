"""The help for the SQL functions' arguments, where they are options of a command."""

POSITIONAL = {
    "source_table": ("SOURCE", "The table or view to read."),
    "model_output_table": ("MODEL", "The model table to create."),
    "model_table": ("MODEL", "The model table."),
    "function_name": ("FUNCTION", "The function to create."),
    "output_table": ("OUTPUT", "The table to create."),
}

PANELS: dict[str | None, dict[str, str]] = {
    None: {
        "target": "The column to predict.",
        "features": "The columns to learn from, with commas. Default: all that suit.",
        "exclude": "Columns to leave out.",
        "id_col": "The columns that identify a row. Default: the primary key.",
        "task": "classification, regression, forecast, anomaly or embedding. Default: by target.",
        "max_seconds": "Stop in good order after this long.",
        "objective": "The metric to choose the winner by, such as auc or mae.",
        "replace": "Take the place of an earlier fit of that name.",
        "random_state": "The seed.",
        "mst_key": "The trial whose model to use. Default: the winner.",
        "level": "The share of true values in an interval, or of normal rows under the alarm.",
        "if_exists": "What to do if OUTPUT is there: error, replace or append.",
        "options": 'JSON, such as {"threshold": 0.8} or {"since": "2026-01-01"}.',
        "more_sweeps": "Sweeps to add to the search.",
    },
    "The rows that score the trials": {
        "validation_table": "Score on this table.",
        "validation_split": "Hold out this share of the rows.",
        "group_col": "Keep rows with the same value, such as a customer, on one side.",
        "weight_col": "Weigh each row by this column.",
    },
    "Streams and forecasts": {
        "time_col": "The column that orders the rows.",
        "series_col": "The columns that name a series, such as a machine.",
        "time_step": "The time between readings, such as '15 minutes'. Default: the usual.",
        "window_size": "The steps to look back over, or an embedding's window.",
        "horizon": "The steps to forecast.",
        "missing_steps": "What a step with no row means in a forecast: unknown or zero.",
        "holidays": "The country or region whose holidays a forecast knows, such as DE-BY.",
        "future_table": "The features for the steps ahead.",
    },
    "Signals, images and text": {
        "signal_table": "A table with a row for each reading.",
        "signal_key": "Its column that refers to the id.",
        "signal_order": "Its column that orders the readings.",
        "signal_channels": "Its columns to learn from. Default: the other numbers.",
        "window_step": "The readings between an embedding's windows.",
        "pretrained": "A network that the service allows, to read images or text.",
    },
    "Steering the search": {
        "family": "One or more sorts of model, such as trees or mlp.",
        "automl_method": "hyperband, asha or hyperopt.",
        "automl_params": "The size of the search, such as 'R=27, sweeps=2'.",
        "model_params_grid": "JSON: the architectures to try.",
        "compile_params_grid": "JSON: the optimizers, losses and schedules to try.",
        "fit_params_grid": "JSON: the batch sizes, epochs and stopping rules to try.",
        "metrics_compute_frequency": "Also score after every so many iterations.",
    },
    "Running and storing": {
        "run": "With --no-run, only plan a durable search, for `pg-automl run`.",
        "background": "Queue it as a job, and return.",
        "use_gpus": "Default: where there are any.",
        "keep_models": "Keep the weights of so many trials.",
        "name": "A name to record in the summary.",
        "description": "A note to record in the summary.",
    },
    "As in MADlib": {
        "model_arch_table": "A table of stored architectures.",
        "model_id_list": "Which of those to search, with commas.",
        "model_selection_table": "The table for the configurations. Default: MODEL_mst.",
        "object_table": "A table of custom losses and metrics.",
        "use_caching": "Has no effect.",
    },
}
"""By the heading that `--help` lists them under."""
