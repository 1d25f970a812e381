"""The routines that apply a model, to a table or to one row. Whoever may read it may call them."""

from dataclasses import replace

from pg_automl.common.routines.declaration import Routine, optional, required

_SIGNAL = optional("signal_table", "signal_key", "signal_order")
_MST_KEY = optional("mst_key", type="integer")
_OPTIONS = optional("options", type="jsonb")

_FOR_TABLES = (
    Routine(
        name="automl_predict",
        handler="database.handlers.predict.automl_predict",
        arguments=[
            *required("model_table", "source_table", "output_table"),
            *optional("id_col"),
            *_MST_KEY,
            *_SIGNAL,
            *optional("level", type="float8"),
            *optional("if_exists"),
            *optional("as_of", type="timestamptz"),
            *optional("since"),
            *optional("within", type="float8"),
        ],
        returns="bigint",
        comment=(
            "Writes a prediction for each row into a new table, and returns their number.\n"
            "SELECT automl_predict('churn', 'new_customers', 'risks', if_exists => 'replace');"
        ),
    ),
    Routine(
        name="automl_embed",
        handler="database.handlers.predict.automl_embed",
        arguments=[
            *required("model_table", "source_table", "output_table"),
            *optional("id_col"),
            *_MST_KEY,
            *_SIGNAL,
            *optional("if_exists"),
        ],
        returns="bigint",
        comment=(
            "Writes a code for each window of each signal into a new table, and returns their "
            "number."
        ),
    ),
    Routine(
        name="automl_evaluate",
        handler="database.handlers.predict.automl_evaluate",
        arguments=[
            *required("model_table", "source_table"),
            *optional("id_col"),
            *_MST_KEY,
            *_SIGNAL,
            *_OPTIONS,
        ],
        columns={"metric": "text", "class": "text", "value": "float8"},
        comment=(
            "Scores a model on rows whose targets are known: overall, and for each class or "
            "target.\n"
            "SELECT * FROM automl_evaluate('churn', 'last_month') WHERE class IS NULL;"
        ),
    ),
    Routine(
        name="automl_feature_importance",
        handler="database.handlers.understanding.automl_feature_importance",
        arguments=[*required("model_table"), *optional("source_table"), *_OPTIONS],
        columns={"feature": "text", "importance": "float8", "spread": "float8"},
        stable=True,
        comment=(
            "How much worse a model scores with each column shuffled: on a table, or on held-"
            "out rows."
        ),
    ),
    Routine(
        name="automl_features",
        handler="database.handlers.features.automl_features",
        arguments=[*required("model_table"), *_OPTIONS],
        columns={"feature": "text", "description": "text", "sql": "text"},
        stable=True,
        comment="What each feature of a model is, and a query for those of related tables.",
    ),
    Routine(
        name="automl_drift",
        handler="database.handlers.understanding.automl_drift",
        arguments=[*required("model_table", "source_table"), *_OPTIONS],
        columns={"feature": "text", "distance": "float8", "drifted": "boolean", "detail": "text"},
        stable=True,
        comment="How far each column of a table is from the rows that a model was trained on.",
    ),
    Routine(
        name="automl_curve",
        handler="database.handlers.understanding.automl_curve",
        arguments=[*required("model_table", "source_table"), *_OPTIONS],
        columns=dict.fromkeys(
            ("threshold", "share", "precision", "recall", "false_positive_rate", "lift"), "float8"
        ),
        stable=True,
        comment=(
            "Precision, recall and lift for each hundredth of the rows, by falling probability.\n"
            "SELECT * FROM automl_curve('churn', 'last_month') WHERE share >= 0.1 LIMIT 1;"
        ),
    ),
    Routine(
        name="automl_forecast",
        handler="database.handlers.forecast.automl_forecast",
        arguments=[
            *required("model_table", "source_table", "output_table"),
            *optional("horizon", type="integer"),
            *optional("level", type="float8"),
            *optional("future_table", "if_exists"),
            *optional("quantiles", type="float8[]"),
            *optional("cumulative", type="boolean"),
            *optional("total_by", "since"),
        ],
        returns="bigint",
        comment=(
            "Writes the next steps of every series, with bands, into a new table, and returns "
            "their number.\n"
            "SELECT automl_forecast('demand', 'sales', 'next_week');\n"
            "The model comes from automl_fit with task => 'forecast', time_col and horizon."
        ),
    ),
    Routine(
        name="automl_detect",
        handler="database.handlers.detect.automl_detect",
        arguments=[
            *required("model_table", "source_table", "output_table"),
            *optional("level", type="float8"),
            *optional("id_col", "if_exists", "since"),
        ],
        returns="bigint",
        comment=(
            "Writes how unlike normal each row is, and why, into a new table, and returns "
            "their number.\n"
            "SELECT automl_detect('normal', 'readings', 'alarms');\n"
            "The model comes from automl_fit with task => 'anomaly'."
        ),
    ),
)
_BAND = dict.fromkeys(("prediction", "lower", "upper"), "float8")
_IN_QUERIES = (
    Routine(
        name="automl_predictions",
        handler="database.handlers.returning.automl_predictions",
        arguments=[*required("model_table", "source_table"), *_OPTIONS],
        columns={"id": "text", "label": "text", "probability": "float8", **_BAND},
        chunked=True,
        stable=True,
        comment=(
            "The rows of automl_predict, whose arguments are its options. It writes nothing.\n"
            "SELECT id::bigint, probability FROM automl_predictions('churn', 'customers');"
        ),
    ),
    Routine(
        name="automl_forecasts",
        handler="database.handlers.returning.automl_forecasts",
        arguments=[*required("model_table", "source_table"), *_OPTIONS],
        columns={"series": "text", "time": "text", "step": "integer", "target": "text", **_BAND},
        chunked=True,
        stable=True,
        comment=(
            "The rows of automl_forecast, whose arguments are its options. It writes nothing.\n"
            "SELECT series, time::date, prediction FROM automl_forecasts('demand', 'sales');"
        ),
    ),
    Routine(
        name="automl_anomalies",
        handler="database.handlers.returning.automl_anomalies",
        arguments=[*required("model_table", "source_table"), *_OPTIONS],
        columns={
            "series": "text",
            "time": "text",
            "score": "float8",
            "is_anomaly": "boolean",
            "cause": "text",
        },
        chunked=True,
        stable=True,
        comment=(
            "The rows of automl_detect, whose arguments are its options. It writes nothing.\n"
            "SELECT * FROM automl_anomalies('normal', 'readings') WHERE is_anomaly;"
        ),
    ),
)
_FOR_ROWS = (
    Routine(
        name="automl_predict_label",
        row_answer="label",
        arguments=[
            *required("model_table"),
            *required("input", type="anyelement"),
            *_MST_KEY,
            *_OPTIONS,
        ],
        returns="text",
        stable=True,
        comment=(
            "The likeliest class for a row, a jsonb object or a numeric array.\n"
            "SELECT automl_predict_label('churn', c) FROM customers c;"
        ),
    ),
    Routine(
        name="automl_predict_proba",
        row_answer="proba",
        arguments=[
            *required("model_table"),
            *required("input", type="anyelement"),
            *_MST_KEY,
            *_OPTIONS,
        ],
        returns="jsonb",
        stable=True,
        comment="Each class's probability for a row, a jsonb object or a numeric array.",
    ),
    Routine(
        name="automl_predict_value",
        row_answer="value",
        arguments=[
            *required("model_table"),
            *required("input", type="anyelement"),
            *optional("target"),
            *_MST_KEY,
            *_OPTIONS,
        ],
        returns="float8",
        stable=True,
        comment=(
            "The predicted number for a row, a jsonb object or a numeric array.\n"
            "SELECT automl_predict_value('price', h) FROM houses h;"
        ),
    ),
    Routine(
        name="automl_explain",
        row_answer="explain",
        arguments=[*required("model_table"), *required("input", type="anyelement"), *_OPTIONS],
        columns={"feature": "text", "value": "text", "contribution": "float8"},
        stable=True,
        comment=(
            "Each column's Shapley value for one row, and last the baseline. They add up to "
            "its prediction.\n"
            "SELECT e.* FROM customers c, automl_explain('churn', c) e WHERE c.id = 7;"
        ),
    ),
    Routine(
        name="automl_predict_risk",
        row_answer="risk",
        arguments=[
            *required("model_table"),
            *required("input", type="anyelement"),
            *required("within", type="float8"),
            *_OPTIONS,
        ],
        returns="float8",
        stable=True,
        comment=(
            "The chance that a row has its event within that time, by a model with event_col.\n"
            "SELECT automl_predict_risk('life', p, 90) FROM pumps p;"
        ),
    ),
    Routine(
        name="automl_predict_interval",
        row_answer="interval",
        arguments=[
            *required("model_table"),
            *required("input", type="anyelement"),
            *optional("level", type="float8"),
            *_OPTIONS,
        ],
        columns={"prediction": "float8", "lower": "float8", "upper": "float8"},
        stable=True,
        comment=(
            "The predicted number for a row, and a range that holds the truth for that share "
            "of rows."
        ),
    ),
)


def _taking_text(routine: Routine) -> Routine:
    """Return its twin for a bare literal, which cannot be an anyelement."""
    arguments = [replace(a, type="text") if a.name == "input" else a for a in routine.arguments]
    comment = f"{routine.comment.splitlines()[0]}\nThis form takes the input as the text of JSON."
    return replace(routine, arguments=arguments, comment=comment)


ROUTINES = (*_FOR_TABLES, *_IN_QUERIES, *_FOR_ROWS, *map(_taking_text, _FOR_ROWS))
