-- The way into Python for the functions that predict inside any query.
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
        if '"on_unavailable": "null"' not in (options or "").lower():
            raise
        statement = plpy.execute("SELECT pg_catalog.statement_timestamp() AS began")[0]["began"]
        if SD.get("warned") != statement:
            SD["warned"] = statement
            plpy.warning("the pg_automl library cannot be loaded, so predictions are NULL")
        return None, None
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
