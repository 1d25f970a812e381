-- Putting a model into service, here or elsewhere. Whoever may read the model table may call these.

CREATE OR REPLACE FUNCTION automl_publish(
    model_table text, as_table text, mst_key integer DEFAULT NULL, force boolean DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('automl_publish', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'as_table', as_table, 'mst_key', mst_key, 'force', force))
$$;
COMMENT ON FUNCTION automl_publish IS
    'Copies one model into a serving table, creating it or swapping its row. Readers never wait.';

CREATE OR REPLACE FUNCTION automl_export(
    model_table text, format text DEFAULT 'onnx', mst_key integer DEFAULT NULL)
RETURNS bytea LANGUAGE sql AS $$
    SELECT content FROM @extschema@._automl('automl_export', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'format', format, 'mst_key', mst_key))
$$;
COMMENT ON FUNCTION automl_export IS 'One model as the bytes of an ONNX or a safetensors file.';

CREATE OR REPLACE FUNCTION automl_promote(
    model_table text, as_table text, test_table text, metric text DEFAULT NULL,
    min_gain float8 DEFAULT NULL)
RETURNS TABLE(promoted boolean, metric text, candidate float8, incumbent float8) LANGUAGE sql AS $$
    SELECT verdict.*
    FROM @extschema@._automl('automl_promote', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'as_table', as_table, 'test_table', test_table,
        'metric', metric, 'min_gain', min_gain)) reply,
    pg_catalog.jsonb_to_record(reply.result)
        AS verdict(promoted bool, metric text, candidate float8, incumbent float8)
$$;
COMMENT ON FUNCTION automl_promote IS
$help$Publishes a model if it scores better on a test table than the one that is published.
SELECT * FROM automl_promote('churn', 'churn_live', 'last_week');$help$;

CREATE OR REPLACE FUNCTION automl_rollback(as_table text) RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('automl_rollback', pg_catalog.jsonb_build_object(
        'as_table', as_table))
$$;
COMMENT ON FUNCTION automl_rollback IS 'Restores the model that a serving table held before.';
