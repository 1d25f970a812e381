-- Why a model predicts what it does, and how far to trust it. Whoever may read the model table may
-- call these.

-- Those that take a row have a twin that takes text, since a bare literal cannot be an anyelement.

CREATE OR REPLACE FUNCTION automl_explain(
    model_table text, input anyelement, options jsonb DEFAULT NULL)
RETURNS TABLE(feature text, value text, contribution float8) LANGUAGE sql STABLE AS $$
    SELECT * FROM pg_catalog.json_to_recordset(@extschema@._automl_predict_row(
        'explain', model_table, input, NULL, NULL, options)::pg_catalog.json
    ) AS share(feature text, value text, contribution float8)
$$;
COMMENT ON FUNCTION automl_explain(text, anyelement, jsonb) IS
$help$Each column's Shapley value for one row, and last the baseline. They add up to its prediction.
SELECT e.* FROM customers c, automl_explain('churn', c) e WHERE c.id = 7;$help$;

CREATE OR REPLACE FUNCTION automl_explain(model_table text, input text, options jsonb DEFAULT NULL)
RETURNS TABLE(feature text, value text, contribution float8) LANGUAGE sql STABLE AS $$
    SELECT * FROM pg_catalog.json_to_recordset(@extschema@._automl_predict_row(
        'explain', model_table, input, NULL, NULL, options)::pg_catalog.json
    ) AS share(feature text, value text, contribution float8)
$$;
COMMENT ON FUNCTION automl_explain(text, text, jsonb) IS
    'Each column''s Shapley value for an input written as JSON, and last the baseline.';

-- The level travels as text, in the place of a target: that is an option here.
CREATE OR REPLACE FUNCTION automl_predict_interval(
    model_table text, input anyelement, level float8 DEFAULT NULL, options jsonb DEFAULT NULL)
RETURNS TABLE(prediction float8, lower float8, upper float8) LANGUAGE sql STABLE
SET extra_float_digits = 1 AS $$
    SELECT * FROM pg_catalog.json_to_recordset(@extschema@._automl_predict_row(
        'interval', model_table, input, level::pg_catalog.text, NULL, options)::pg_catalog.json
    ) AS bounds(prediction float8, lower float8, upper float8)
$$;
COMMENT ON FUNCTION automl_predict_interval(text, anyelement, float8, jsonb) IS
    'The predicted number for a row, and a range that holds the truth for that share of rows.';

CREATE OR REPLACE FUNCTION automl_predict_interval(
    model_table text, input text, level float8 DEFAULT NULL, options jsonb DEFAULT NULL)
RETURNS TABLE(prediction float8, lower float8, upper float8) LANGUAGE sql STABLE
SET extra_float_digits = 1 AS $$
    SELECT * FROM pg_catalog.json_to_recordset(@extschema@._automl_predict_row(
        'interval', model_table, input, level::pg_catalog.text, NULL, options)::pg_catalog.json
    ) AS bounds(prediction float8, lower float8, upper float8)
$$;
COMMENT ON FUNCTION automl_predict_interval(text, text, float8, jsonb) IS
    'The predicted number and its interval for an input written as JSON.';

CREATE OR REPLACE FUNCTION automl_feature_importance(
    model_table text, source_table text DEFAULT NULL, options jsonb DEFAULT NULL)
RETURNS TABLE(feature text, importance float8, spread float8) LANGUAGE sql STABLE AS $$
    SELECT loss.*
    FROM @extschema@._automl('automl_feature_importance', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'source_table', source_table, 'options', options)) reply,
    pg_catalog.jsonb_to_recordset(reply.result) AS loss(feature text, importance float8, spread float8)
$$;
COMMENT ON FUNCTION automl_feature_importance IS
    'How much worse a model scores with each column shuffled: on a table, or on held-out rows.';

CREATE OR REPLACE FUNCTION automl_drift(
    model_table text, source_table text, options jsonb DEFAULT NULL)
RETURNS TABLE(feature text, distance float8, drifted boolean, detail text) LANGUAGE sql STABLE AS $$
    SELECT change.*
    FROM @extschema@._automl('automl_drift', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'source_table', source_table, 'options', options)) reply,
    pg_catalog.jsonb_to_recordset(reply.result)
        AS change(feature text, distance float8, drifted boolean, detail text)
$$;
COMMENT ON FUNCTION automl_drift IS
    'How far each column of a table is from the rows that a model was trained on.';
