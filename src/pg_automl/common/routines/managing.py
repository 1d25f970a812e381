"""The routines that publish, export and drop models, and the views that list what there is."""

from pg_automl.common.routines.declaration import Routine, View, optional, required

ROUTINES = (
    Routine(
        name="automl_drop",
        handler="database.handlers.drop.automl_drop",
        arguments=[
            *required("model_table"),
            *optional("keep_model", type="boolean", default="false"),
        ],
        restricted=True,
        comment=(
            "Drops every table of a fit; with keep_model, only its packed data and checkpoints."
        ),
    ),
    Routine(
        name="automl_publish",
        handler="database.handlers.publish.automl_publish",
        arguments=[
            *required("model_table", "as_table"),
            *optional("mst_key", type="integer"),
            *optional("force", type="boolean"),
        ],
        comment=(
            "Copies one model into a serving table, creating it or swapping its row. Readers "
            "never wait."
        ),
    ),
    Routine(
        name="automl_export",
        handler="database.handlers.publish.automl_export",
        arguments=[
            *required("model_table"),
            *optional("format", default="'onnx'"),
            *optional("mst_key", type="integer"),
            *optional("options", type="jsonb"),
        ],
        returns="bytea",
        comment="One model as the bytes of an ONNX file, a safetensors file or an SQL script.",
    ),
    Routine(
        name="automl_compile",
        handler="database.handlers.compile.automl_compile",
        arguments=[
            *required("model_table", "function_name", "source_table"),
            *optional("options", type="jsonb"),
        ],
        columns={
            "exact": "boolean",
            "metric": "text",
            "model": "float8",
            "compiled": "float8",
            "bytes": "bigint",
        },
        comment=(
            "Turns a model into immutable functions that need no extension, service or table.\n"
            "SELECT * FROM automl_compile('churn', 'churn_risk', 'customers');\n"
            "SELECT id FROM customers c WHERE churn_risk(c) > 0.8;"
        ),
    ),
    Routine(
        name="automl_promote",
        handler="database.handlers.promote.automl_promote",
        arguments=[
            *required("model_table", "as_table", "test_table"),
            *optional("metric"),
            *optional("min_gain", type="float8"),
            *optional("options", type="jsonb"),
        ],
        columns={
            "promoted": "boolean",
            "metric": "text",
            "candidate": "float8",
            "incumbent": "float8",
        },
        comment=(
            "Publishes a model if it scores better on a test table than the one that is "
            "published.\n"
            "SELECT * FROM automl_promote('churn', 'churn_live', 'last_week');"
        ),
    ),
    Routine(
        name="automl_rollback",
        handler="database.handlers.promote.automl_rollback",
        arguments=required("as_table"),
        comment="Restores the model that a serving table held before.",
    ),
)

VIEWS = (
    View(
        name="automl_models",
        handler="database.lifecycle.catalog.models",
        columns={
            "model_table": "text",
            "owner": "text",
            "source_table": "text",
            "task": "text",
            "target": "text",
            "family": "text",
            "objective": "text",
            "score": "float8",
            "state": "text",
            "created": "timestamptz",
            "seconds": "float8",
            "bytes": "bigint",
            "published_from": "text",
        },
        comment="The fits and serving tables whose models you may read.",
    ),
    View(
        name="automl_segments",
        handler="database.handlers.control.segments",
        columns={
            "segment": "text",
            "host": "text",
            "device": "text",
            "memory": "bigint",
            "state": "text",
        },
        restricted=True,
        comment="The workers that train; memory is in bytes.",
    ),
    View(
        name="automl_progress",
        handler="database.handlers.control.progress",
        columns={
            "model_table": "text",
            "pid": "integer",
            "state": "text",
            "diagonal": "integer",
            "diagonals": "integer",
            "iterations_done": "bigint",
            "iterations_total": "bigint",
            "best_score": "float8",
            "seconds_left": "float8",
            "error": "text",
        },
        select=(
            "model_table, pid, state, diagonal, diagonals, iterations_done, iterations_total,"
            " best_score, pg_catalog.make_interval(secs => pg_catalog.ceil(seconds_left))"
            " AS time_left, error"
        ),
        restricted=True,
        comment=(
            "Your fits under way and your unfinished durable searches; a superuser sees everyone's."
        ),
    ),
)
