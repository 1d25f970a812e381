-- Applying a model to a table. Whoever may read the model table may call these.

CREATE OR REPLACE FUNCTION automl_predict(
    model_table text, source_table text, output_table text,
    id_col text DEFAULT NULL, mst_key integer DEFAULT NULL,
    signal_table text DEFAULT NULL, signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    level float8 DEFAULT NULL, if_exists text DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS $$
    SELECT result::bigint FROM @extschema@._automl('automl_predict', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'source_table', source_table, 'output_table', output_table,
        'id_col', id_col, 'mst_key', mst_key, 'signal_table', signal_table,
        'signal_key', signal_key, 'signal_order', signal_order, 'level', level,
        'if_exists', if_exists))
$$;
COMMENT ON FUNCTION automl_predict(text, text, text, text, integer, text, text, text, float8, text) IS
$help$Writes a prediction for each row into a new table, and returns their number.
SELECT automl_predict('churn', 'new_customers', 'risks', if_exists => 'replace');$help$;

CREATE OR REPLACE FUNCTION automl_embed(
    model_table text, source_table text, output_table text,
    id_col text DEFAULT NULL, mst_key integer DEFAULT NULL,
    signal_table text DEFAULT NULL, signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    if_exists text DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS $$
    SELECT result::bigint FROM @extschema@._automl('automl_embed', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'source_table', source_table, 'output_table', output_table,
        'id_col', id_col, 'mst_key', mst_key, 'signal_table', signal_table,
        'signal_key', signal_key, 'signal_order', signal_order, 'if_exists', if_exists))
$$;
COMMENT ON FUNCTION automl_embed IS
    'Writes a code for each window of each signal into a new table, and returns their number.';

CREATE OR REPLACE FUNCTION automl_evaluate(
    model_table text, source_table text, id_col text DEFAULT NULL, mst_key integer DEFAULT NULL,
    signal_table text DEFAULT NULL, signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    options jsonb DEFAULT NULL)
RETURNS TABLE(metric text, class text, value float8) LANGUAGE sql AS $$
    SELECT measure.*
    FROM @extschema@._automl('automl_evaluate', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'source_table', source_table, 'id_col', id_col,
        'mst_key', mst_key, 'signal_table', signal_table, 'signal_key', signal_key,
        'signal_order', signal_order, 'options', options)) reply,
    pg_catalog.jsonb_to_recordset(reply.result) AS measure(metric text, class text, value float8)
$$;
COMMENT ON FUNCTION automl_evaluate IS
$help$Scores a model on rows whose targets are known: overall, and for each class or target.
SELECT * FROM automl_evaluate('churn', 'last_month') WHERE class IS NULL;$help$;
