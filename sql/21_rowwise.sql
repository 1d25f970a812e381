-- Predicting inside any query. Whoever may read the model table may call these.
--
-- They do not go through `_automl`: they must be STABLE all the way down, so that a query sees one
-- model from its first row to its last, and they run once for every row.

CREATE OR REPLACE FUNCTION _automl_row(
    wanted text, model_table text, input json, input_type oid, target text, mst_key integer,
    options jsonb, OUT result text, OUT error jsonb)
LANGUAGE plpython3u STABLE AS $python$
if GD.get("pg_automl") != @library@:
    try:
        plpy.execute('SELECT @extschema@._automl_load()')
    except plpy.spiexceptions.ConnectionFailure:  # the library is gone, and cannot read the options
        if '"on_unavailable": "null"' in (options or "").lower():
            return None, None
        raise
from pg_automl.backend import gateway

return gateway.call_for_row(plpy, GD["pg_automl"], *args)
$python$;
COMMENT ON FUNCTION _automl_row IS 'Internal: predicts for one row, and returns any error as a value.';

CREATE OR REPLACE FUNCTION _automl_predict_row(
    wanted text, model_table text, input anyelement, target text, mst_key integer, options jsonb)
RETURNS text LANGUAGE plpgsql STABLE
SET extra_float_digits = 1  -- or to_json would round
AS $$
DECLARE
    reply record := @extschema@._automl_row(wanted, model_table, pg_catalog.to_json(input),
        pg_catalog.pg_typeof(input)::pg_catalog.oid, target, mst_key, options);
BEGIN
    IF reply.error IS NOT NULL THEN
        PERFORM @extschema@._automl_raise(reply.error);
    END IF;
    RETURN reply.result;
END
$$;
COMMENT ON FUNCTION _automl_predict_row IS 'Internal: predicts for one row, and raises its error.';

-- Each has a twin that takes text, since a bare literal cannot be an anyelement.

CREATE OR REPLACE FUNCTION automl_predict_label(
    model_table text, input anyelement, mst_key integer DEFAULT NULL, options jsonb DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT @extschema@._automl_predict_row('label', model_table, input, NULL, mst_key, options)
$$;
COMMENT ON FUNCTION automl_predict_label(text, anyelement, integer, jsonb) IS
$help$The likeliest class for a row, a jsonb object or a numeric array.
SELECT automl_predict_label('churn', c) FROM customers c;$help$;

CREATE OR REPLACE FUNCTION automl_predict_label(
    model_table text, input text, mst_key integer DEFAULT NULL, options jsonb DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT @extschema@._automl_predict_row('label', model_table, input, NULL, mst_key, options)
$$;
COMMENT ON FUNCTION automl_predict_label(text, text, integer, jsonb) IS
    'The likeliest class for an input written as JSON.';

CREATE OR REPLACE FUNCTION automl_predict_proba(
    model_table text, input anyelement, mst_key integer DEFAULT NULL, options jsonb DEFAULT NULL)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT @extschema@._automl_predict_row(
        'proba', model_table, input, NULL, mst_key, options)::pg_catalog.jsonb
$$;
COMMENT ON FUNCTION automl_predict_proba(text, anyelement, integer, jsonb) IS
    'Each class''s probability for a row, a jsonb object or a numeric array.';

CREATE OR REPLACE FUNCTION automl_predict_proba(
    model_table text, input text, mst_key integer DEFAULT NULL, options jsonb DEFAULT NULL)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT @extschema@._automl_predict_row(
        'proba', model_table, input, NULL, mst_key, options)::pg_catalog.jsonb
$$;
COMMENT ON FUNCTION automl_predict_proba(text, text, integer, jsonb) IS
    'Each class''s probability for an input written as JSON.';

CREATE OR REPLACE FUNCTION automl_predict_value(
    model_table text, input anyelement, target text DEFAULT NULL, mst_key integer DEFAULT NULL,
    options jsonb DEFAULT NULL)
RETURNS float8 LANGUAGE sql STABLE AS $$
    SELECT @extschema@._automl_predict_row(
        'value', model_table, input, target, mst_key, options)::pg_catalog.float8
$$;
COMMENT ON FUNCTION automl_predict_value(text, anyelement, text, integer, jsonb) IS
$help$The predicted number for a row, a jsonb object or a numeric array.
SELECT automl_predict_value('price', h) FROM houses h;$help$;

CREATE OR REPLACE FUNCTION automl_predict_value(
    model_table text, input text, target text DEFAULT NULL, mst_key integer DEFAULT NULL,
    options jsonb DEFAULT NULL)
RETURNS float8 LANGUAGE sql STABLE AS $$
    SELECT @extschema@._automl_predict_row(
        'value', model_table, input, target, mst_key, options)::pg_catalog.float8
$$;
COMMENT ON FUNCTION automl_predict_value(text, text, text, integer, jsonb) IS
    'The predicted number for an input written as JSON.';
