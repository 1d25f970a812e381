"""The routines that plan, run, stop and inspect a search."""

from pg_automl.common.routines.declaration import Argument, Routine, optional, required

ROW_ARGUMENTS = [
    *optional("target", "features", "exclude", "id_col", "task", "family"),
    *optional("model_params_grid", "signal_table", "signal_key", "signal_order"),
    *optional("signal_channels"),
    *optional("window_size", "window_step", type="integer"),
    *optional("validation_split", type="float8"),
    *optional("group_col", "weight_col"),
]
"""They say how a fit is to read ordinary rows."""

ROUTINES = (
    Routine(
        name="hyperband_schedule",
        handler="database.handlers.schedule.hyperband_schedule",
        arguments=[
            *required("schedule_table"),
            *required("r", type="integer"),
            *optional("eta", type="integer", default="3"),
            *optional("skip_last", type="integer", default="0"),
        ],
        comment="Writes the Hyperband schedule for R iterations into a new table.",
    ),
    Routine(
        name="hyperband_schedule",
        handler="database.handlers.schedule.hyperband_schedule",
        arguments=[
            *required("r", type="integer"),
            *optional("eta", type="integer", default="3"),
            *optional("skip_last", type="integer", default="0"),
        ],
        columns={"s": "integer", "i": "integer", "n_i": "integer", "r_i": "integer"},
        comment=(
            "The Hyperband schedule: in round i of bracket s, n_i trials train r_i further "
            "iterations."
        ),
    ),
    Routine(
        name="automl_fit",
        handler="database.handlers.fit.automl_fit",
        arguments=[
            *required("source_table", "model_output_table"),
            *optional("model_arch_table", "model_selection_table"),
            *optional("model_id_list", type="integer[]"),
            *optional("compile_params_grid", "fit_params_grid", "automl_method"),
            *optional("automl_params"),
            *optional("random_state", type="integer"),
            *optional("object_table"),
            *optional("use_gpus", type="boolean"),
            *optional("validation_table"),
            *optional("metrics_compute_frequency", type="integer"),
            *optional("name", "description"),
            Argument("use_caching", "boolean", "NULL", unused=True),
            *ROW_ARGUMENTS,
            *optional("objective"),
            *optional("max_seconds", type="float8"),
            *optional("keep_models", type="integer"),
            *optional("run", type="boolean", default="true"),
            *optional("time_col", "series_col"),
            *optional("horizon", type="integer"),
            *optional("time_step", "pretrained"),
            *optional("replace", "background", type="boolean"),
            *optional("related"),
            *optional("event_col"),
            *optional("missing_steps", "holidays"),
            *optional("monotone", type="jsonb"),
        ],
        columns={
            "mst_key": "integer",
            "objective": "text",
            "score": "float8",
            "trials": "integer",
            "failed": "integer",
            "seconds": "float8",
        },
        restricted=True,
        comment=(
            "Searches for the best model of a table, and writes its weights and all trials "
            "into new tables.\n"
            "SELECT * FROM automl_fit('customers', 'churn', target => 'churned', max_seconds "
            "=> 60);\n"
            "Most calls need only target. Others often used: features, exclude, objective, "
            "group_col, replace.\n"
            "Readings over time: time_col and series_col; with task => 'forecast' also "
            "horizon.\n"
            "Other tables too, as of time_col: related => 'auto'.\n"
            "Signals: signal_table, signal_key and signal_order. A long search: background => "
            "true."
        ),
    ),
    Routine(
        name="automl_examples",
        handler="database.handlers.examples.automl_examples",
        arguments=[
            *required("entity_table", "output_table", "events", "outcome"),
            *required("ahead", type="interval"),
            *optional("every", type="interval"),
            *optional("event_time"),
        ],
        returns="bigint",
        comment=(
            "Writes each entity's outcome as of past dates into a new table, and returns their "
            "number.\n"
            "SELECT automl_examples('customers', 'examples', 'orders', 'count(*) = 0', '60 days');"
        ),
    ),
    Routine(
        name="automl_run",
        handler="database.handlers.durable.automl_run",
        arguments=[
            *required("model_table"),
            *optional("more_sweeps", type="integer", default="0"),
            *optional("max_seconds", type="float8"),
        ],
        commits=True,
        restricted=True,
        comment=(
            "Starts, resumes or extends a search planned with run => false, committing as it goes."
        ),
    ),
    Routine(
        name="automl_stop",
        handler="database.handlers.control.automl_stop",
        arguments=required("model_table"),
        returns="boolean",
        restricted=True,
        comment="Asks a fit of yours to stop and keep its best so far. False if it is not running.",
    ),
    Routine(
        name="_automl_run_job",
        handler="database.handlers.jobs.run_job",
        arguments=required("model_table"),
        commits=True,
        restricted=True,
        comment="Internal: runs a job of the session's role, if it is due.",
    ),
    Routine(
        name="_automl_job_failed",
        handler="database.handlers.jobs.job_failed",
        arguments=required("model_table", "code", "message"),
        restricted=True,
        comment="Internal: records why an attempt at a job ended.",
    ),
    Routine(
        name="automl_importance",
        handler="database.handlers.importance.automl_importance",
        arguments=[*required("model_table"), *optional("options", type="jsonb")],
        columns={"parameter": "text", "importance": "float8"},
        stable=True,
        comment=(
            "How much each varied parameter mattered to a search's best scores; the shares add"
            " up to 1."
        ),
    ),
    Routine(
        name="_automl_state",
        handler="database.handlers.jobs.search_state",
        arguments=required("model_table"),
        returns="text",
        comment="Internal: the state of a search, which automl_wait asks for again and again.",
    ),
)
