-- Recorded by make_stored.py. Never edit it.
-- The way from SQL into Python. Every function elsewhere delegates to `_automl`.
--
-- All are SECURITY INVOKER, so rows are read and written with the caller's rights. All are
-- PARALLEL UNSAFE (the default): SPI from PL/Python in a parallel query can crash the server.

DO $$
BEGIN
    CREATE ROLE automl_user NOLOGIN;
    COMMENT ON ROLE automl_user IS 'May train models with pg_automl.';
EXCEPTION WHEN duplicate_object OR unique_violation THEN
    NULL;  -- roles belong to the server, and another database may have the extension
END
$$;

GRANT USAGE ON SCHEMA @extschema@ TO automl_user;

CREATE OR REPLACE FUNCTION _automl_load() RETURNS void
LANGUAGE plpython3u STABLE AS $python$
import os
import sys

library = @library@
if GD.get("pg_automl") != library:
    if not os.access(f"{library}/site.json", os.R_OK):
        plpy.error(f"the pg_automl library {library} cannot be read", sqlstate="08006",
                   hint="Run `pg-automl check` on the server's machine.")
    # An update under an open connection leaves the old release's modules behind.
    for name in [name for name in sys.modules if name.partition(".")[0] == "pg_automl"]:
        del sys.modules[name]
    sys.path[:] = [library, *(path for path in sys.path if path != GD.get("pg_automl"))]
    import pg_automl

    GD["pg_automl"] = library
$python$;
COMMENT ON FUNCTION _automl_load IS 'Internal: puts pg_automl''s Python first on this connection''s path.';

CREATE OR REPLACE FUNCTION _automl_python(
    entry text, arguments jsonb, blob bytea, OUT result jsonb, OUT content bytea, OUT error jsonb)
LANGUAGE plpython3u AS $python$
plpy.execute('SELECT @extschema@._automl_load()')
from pg_automl.backend import gateway

return gateway.call(plpy, GD["pg_automl"], entry, arguments, blob)
$python$;
COMMENT ON FUNCTION _automl_python IS 'Internal: runs the handler of a function that the caller may execute.';

CREATE OR REPLACE FUNCTION _automl_raise(error jsonb) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    code text := error ->> 'sqlstate';
    problem text := error ->> 'message';
    more text := error ->> 'detail';
    remedy text := error ->> 'hint';
BEGIN
    -- RAISE refuses a NULL option, and prints an empty one.
    IF more IS NULL AND remedy IS NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = problem;
    ELSIF more IS NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = problem, HINT = remedy;
    ELSIF remedy IS NULL THEN
        RAISE USING ERRCODE = code, MESSAGE = problem, DETAIL = more;
    END IF;
    RAISE USING ERRCODE = code, MESSAGE = problem, DETAIL = more, HINT = remedy;
END
$$;
COMMENT ON FUNCTION _automl_raise IS 'Internal: raises an error without Python''s prefix and traceback.';

CREATE OR REPLACE FUNCTION _automl(
    entry text, arguments jsonb, blob bytea DEFAULT NULL, OUT result jsonb, OUT content bytea)
LANGUAGE plpgsql AS $$
DECLARE
    error jsonb;
BEGIN
    SELECT * INTO result, content, error FROM @extschema@._automl_python(entry, arguments, blob);
    IF error IS NOT NULL THEN
        PERFORM @extschema@._automl_raise(error);
    END IF;
END
$$;
COMMENT ON FUNCTION _automl IS 'Internal: calls a handler, and raises its error.';

-- `byteasend` copies whatever variable-length value it is given. `array_send` makes a call and an
-- allocation for each element, which is over half the time of packing a table.
-- Each type has its own function, since any role's exact overload would outrank `anyarray`.
DO $$
DECLARE
    element text;
BEGIN
    FOREACH element IN ARRAY '{float4,float8,int8,timestamp,timestamptz}'::text[] LOOP
        EXECUTE format($make$
            CREATE OR REPLACE FUNCTION _automl_bytes(pg_catalog.%1$I[]) RETURNS bytea
            LANGUAGE internal IMMUTABLE STRICT AS 'byteasend';
            COMMENT ON FUNCTION _automl_bytes(pg_catalog.%1$I[])
            IS 'Internal: an array as PostgreSQL stores it.'
        $make$, element);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION _automl_feed() RETURNS SETOF text[]
LANGUAGE plpython3u AS $python$
plpy.execute('SELECT @extschema@._automl_load()')
from pg_automl.backend import feed

return feed.take()
$python$;
COMMENT ON FUNCTION _automl_feed IS 'Internal: the rows for a table that a handler is creating.';

-- Planning and running a search.

CREATE OR REPLACE FUNCTION hyperband_schedule(
    schedule_table text, r integer, eta integer DEFAULT 3, skip_last integer DEFAULT 0)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('hyperband_schedule', pg_catalog.jsonb_build_object(
        'schedule_table', schedule_table, 'r', r, 'eta', eta, 'skip_last', skip_last))
$$;
COMMENT ON FUNCTION hyperband_schedule(text, integer, integer, integer) IS
    'Writes the Hyperband schedule for R iterations into a new table.';

CREATE OR REPLACE FUNCTION hyperband_schedule(
    r integer, eta integer DEFAULT 3, skip_last integer DEFAULT 0)
RETURNS TABLE(s integer, i integer, n_i integer, r_i integer) LANGUAGE sql AS $$
    SELECT rung.*
    FROM @extschema@._automl('hyperband_schedule', pg_catalog.jsonb_build_object(
        'r', r, 'eta', eta, 'skip_last', skip_last)) reply,
    pg_catalog.jsonb_to_recordset(reply.result) AS rung(s int, i int, n_i int, r_i int)
$$;
COMMENT ON FUNCTION hyperband_schedule(integer, integer, integer) IS
    'The Hyperband schedule: in round i of bracket s, n_i trials train r_i further iterations.';

CREATE OR REPLACE FUNCTION automl_fit(
    source_table text,
    model_output_table text,
    model_arch_table text DEFAULT NULL,
    model_selection_table text DEFAULT NULL,
    model_id_list integer[] DEFAULT NULL,
    compile_params_grid text DEFAULT NULL,
    fit_params_grid text DEFAULT NULL,
    automl_method text DEFAULT NULL,
    automl_params text DEFAULT NULL,
    random_state integer DEFAULT NULL,
    object_table text DEFAULT NULL,
    use_gpus boolean DEFAULT NULL,
    validation_table text DEFAULT NULL,
    metrics_compute_frequency integer DEFAULT NULL,
    name text DEFAULT NULL,
    description text DEFAULT NULL,
    use_caching boolean DEFAULT NULL,
    target text DEFAULT NULL,
    features text DEFAULT NULL,
    exclude text DEFAULT NULL,
    id_col text DEFAULT NULL,
    task text DEFAULT NULL,
    family text DEFAULT NULL,
    model_params_grid text DEFAULT NULL,
    signal_table text DEFAULT NULL,
    signal_key text DEFAULT NULL,
    signal_order text DEFAULT NULL,
    signal_channels text DEFAULT NULL,
    window_size integer DEFAULT NULL,
    window_step integer DEFAULT NULL,
    validation_split float8 DEFAULT NULL,
    group_col text DEFAULT NULL,
    weight_col text DEFAULT NULL,
    objective text DEFAULT NULL,
    max_seconds float8 DEFAULT NULL,
    keep_models integer DEFAULT NULL,
    run boolean DEFAULT true,
    time_col text DEFAULT NULL,
    series_col text DEFAULT NULL,
    horizon integer DEFAULT NULL,
    time_step text DEFAULT NULL,
    pretrained text DEFAULT NULL,
    replace boolean DEFAULT NULL,
    background boolean DEFAULT NULL)
RETURNS TABLE(
    mst_key integer, objective text, score float8, trials integer, failed integer, seconds float8)
LANGUAGE sql AS $$
    SELECT winner.*
    FROM @extschema@._automl('automl_fit', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model_output_table', model_output_table,
        'model_arch_table', model_arch_table, 'model_selection_table', model_selection_table,
        'model_id_list', model_id_list, 'compile_params_grid', compile_params_grid,
        'fit_params_grid', fit_params_grid, 'automl_method', automl_method,
        'automl_params', automl_params, 'random_state', random_state,
        'object_table', object_table, 'use_gpus', use_gpus, 'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'name', name,
        'description', description, 'target', target, 'features', features, 'exclude', exclude,
        'id_col', id_col, 'task', task, 'family', family, 'model_params_grid', model_params_grid,
        'signal_table', signal_table, 'signal_key', signal_key, 'signal_order', signal_order,
        'signal_channels', signal_channels, 'window_size', window_size,
        'window_step', window_step, 'validation_split', validation_split, 'group_col', group_col,
        'weight_col', weight_col, 'objective', objective, 'max_seconds', max_seconds,
        'time_col', time_col, 'series_col', series_col, 'horizon', horizon, 'time_step', time_step,
        'keep_models', keep_models, 'run', run, 'pretrained', pretrained,
        'replace', replace, 'background', background)) reply,
    pg_catalog.jsonb_to_record(reply.result)
        AS winner(mst_key int, objective text, score float8, trials int, failed int, seconds float8)
$$;
COMMENT ON FUNCTION automl_fit IS
$help$Searches for the best model of a table, and writes its weights and all trials into new tables.
SELECT * FROM automl_fit('customers', 'churn', target => 'churned', max_seconds => 60);
Most calls need only target. Others often used: features, exclude, objective, group_col, replace.
Readings over time: time_col and series_col; with task => 'forecast' also horizon.
Signals: signal_table, signal_key and signal_order. A long search: background => true.$help$;

-- Nothing on the way to a commit may have a SET clause, an EXCEPTION block or an SQL body.
CREATE OR REPLACE PROCEDURE _automl_run(arguments jsonb, INOUT error jsonb)
LANGUAGE plpython3u AS $python$
plpy.execute('SELECT @extschema@._automl_load()')
from pg_automl.backend import gateway

return gateway.call(plpy, GD["pg_automl"], "automl_run", arguments, None)[2:]
$python$;
COMMENT ON PROCEDURE _automl_run IS 'Internal: the part of automl_run that commits.';

CREATE OR REPLACE PROCEDURE automl_run(
    model_table text, more_sweeps integer DEFAULT 0, max_seconds float8 DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    error jsonb;
BEGIN
    CALL @extschema@._automl_run(pg_catalog.jsonb_build_object(
        'model_table', model_table, 'more_sweeps', more_sweeps, 'max_seconds', max_seconds), error);
    IF error IS NOT NULL THEN
        PERFORM @extschema@._automl_raise(error);
    END IF;
END
$$;
COMMENT ON PROCEDURE automl_run IS
    'Starts, resumes or extends a search planned with run => false, committing as it goes.';

CREATE OR REPLACE FUNCTION automl_drop(model_table text, keep_model boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('automl_drop', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'keep_model', keep_model))
$$;
COMMENT ON FUNCTION automl_drop IS
    'Drops every table of a fit; with keep_model, only its packed data and checkpoints.';

REVOKE ALL ON ROUTINE automl_fit, automl_run, _automl_run, automl_drop FROM PUBLIC;
GRANT EXECUTE ON ROUTINE automl_fit, automl_run, _automl_run, automl_drop TO automl_user;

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

-- The models of a database. Everyone sees those that they may read.

CREATE OR REPLACE FUNCTION _automl_models() RETURNS jsonb LANGUAGE sql AS $$
    SELECT result FROM @extschema@._automl('_automl_models', '{}')
$$;
COMMENT ON FUNCTION _automl_models IS 'Internal: the rows of automl_models.';

CREATE OR REPLACE VIEW automl_models AS
SELECT * FROM pg_catalog.jsonb_to_recordset(@extschema@._automl_models()) AS model(
    model_table text, owner text, source_table text, task text, target text, family text,
    objective text, score float8, state text, created timestamptz, seconds float8, bytes bigint,
    published_from text);
COMMENT ON VIEW automl_models IS 'The fits and serving tables whose models you may read.';

GRANT SELECT ON automl_models TO PUBLIC;

-- Forecasts and anomalies. Whoever may read the model table may call these.

CREATE OR REPLACE FUNCTION automl_forecast(
    model_table text, source_table text, output_table text,
    horizon integer DEFAULT NULL, level float8 DEFAULT NULL, future_table text DEFAULT NULL,
    if_exists text DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS $$
    SELECT result::bigint FROM @extschema@._automl('automl_forecast', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'source_table', source_table, 'output_table', output_table,
        'horizon', horizon, 'level', level, 'future_table', future_table, 'if_exists', if_exists))
$$;
COMMENT ON FUNCTION automl_forecast IS
$help$Writes the next steps of every series, with bands, into a new table, and returns their number.
SELECT automl_forecast('demand', 'sales', 'next_week');
The model comes from automl_fit with task => 'forecast', time_col and horizon.$help$;

CREATE OR REPLACE FUNCTION automl_detect(
    model_table text, source_table text, output_table text,
    level float8 DEFAULT NULL, id_col text DEFAULT NULL, if_exists text DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS $$
    SELECT result::bigint FROM @extschema@._automl('automl_detect', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'source_table', source_table, 'output_table', output_table,
        'level', level, 'id_col', id_col, 'if_exists', if_exists))
$$;
COMMENT ON FUNCTION automl_detect IS
$help$Writes how unlike normal each row is, and why, into a new table, and returns their number.
SELECT automl_detect('normal', 'readings', 'alarms');
The model comes from automl_fit with task => 'anomaly'.$help$;

-- Seeing the segments, and seeing and stopping fits.

CREATE OR REPLACE FUNCTION _automl_segments() RETURNS jsonb LANGUAGE sql AS $$
    SELECT result FROM @extschema@._automl('_automl_segments', '{}')
$$;
COMMENT ON FUNCTION _automl_segments IS 'Internal: the rows of automl_segments.';

CREATE OR REPLACE VIEW automl_segments AS
SELECT * FROM pg_catalog.jsonb_to_recordset(@extschema@._automl_segments())
    AS segment(segment text, host text, device text, memory bigint, state text);
COMMENT ON VIEW automl_segments IS 'The workers that train; memory is in bytes.';

CREATE OR REPLACE FUNCTION _automl_progress() RETURNS jsonb LANGUAGE sql AS $$
    SELECT result FROM @extschema@._automl('_automl_progress', '{}')
$$;
COMMENT ON FUNCTION _automl_progress IS 'Internal: the rows of automl_progress.';

CREATE OR REPLACE VIEW automl_progress AS
SELECT model_table, pid, state, diagonal, diagonals, iterations_done, iterations_total, best_score,
       pg_catalog.make_interval(secs => pg_catalog.ceil(seconds_left)) AS time_left, error
FROM pg_catalog.jsonb_to_recordset(@extschema@._automl_progress()) AS fit(
    model_table text, pid int, state text, diagonal int, diagonals int, iterations_done bigint,
    iterations_total bigint, best_score float8, seconds_left float8, error text);
COMMENT ON VIEW automl_progress IS
    'Your fits under way and your unfinished durable searches; a superuser sees everyone''s.';

CREATE OR REPLACE FUNCTION automl_stop(model_table text) RETURNS boolean LANGUAGE sql AS $$
    SELECT result::boolean FROM @extschema@._automl('automl_stop', pg_catalog.jsonb_build_object(
        'model_table', model_table))
$$;
COMMENT ON FUNCTION automl_stop IS
    'Asks a fit of yours to stop and keep its best so far. False if it is not running.';

REVOKE ALL ON FUNCTION _automl_segments, _automl_progress, automl_stop FROM PUBLIC;
GRANT EXECUTE ON FUNCTION _automl_segments, _automl_progress, automl_stop TO automl_user;
GRANT SELECT ON automl_segments, automl_progress TO automl_user;

-- Background jobs. The runner logs in as a job's owner, and calls the first two.

CREATE OR REPLACE PROCEDURE _automl_run_job_python(model_table text, INOUT error jsonb)
LANGUAGE plpython3u AS $python$
plpy.execute('SELECT @extschema@._automl_load()')
import json

from pg_automl.backend import gateway

arguments = json.dumps({"model_table": model_table})
return gateway.call(plpy, GD["pg_automl"], "_automl_run_job", arguments, None)[2:]
$python$;
COMMENT ON PROCEDURE _automl_run_job_python IS 'Internal: the part of _automl_run_job that commits.';

CREATE OR REPLACE PROCEDURE _automl_run_job(model_table text)
LANGUAGE plpgsql AS $$
DECLARE
    error jsonb;
BEGIN
    CALL @extschema@._automl_run_job_python(model_table, error);
    IF error IS NOT NULL THEN
        PERFORM @extschema@._automl_raise(error);
    END IF;
END
$$;
COMMENT ON PROCEDURE _automl_run_job IS 'Internal: runs a job of the session''s role, if it is due.';

CREATE OR REPLACE FUNCTION _automl_job_failed(model_table text, code text, message text)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('_automl_job_failed', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'sqlstate', code, 'message', message))
$$;
COMMENT ON FUNCTION _automl_job_failed IS 'Internal: records why an attempt at a job ended.';

CREATE OR REPLACE FUNCTION automl_wait(model_table text, timeout interval DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    deadline timestamptz := pg_catalog.clock_timestamp() + timeout;
    state text;
    missed boolean := false;
BEGIN
    LOOP
        -- Rolling the block back frees its locks, for which the job's last step would wait.
        BEGIN
            SELECT result #>> '{}' INTO state FROM @extschema@._automl(
                'automl_wait', pg_catalog.jsonb_build_object('model_table', model_table));
            missed := false;
            RAISE SQLSTATE 'AM000';
        EXCEPTION
            WHEN SQLSTATE 'AM000' THEN NULL;
            WHEN undefined_table THEN  -- a draft may have just taken its place
                IF missed THEN
                    RAISE;
                END IF;
                missed := true;
                CONTINUE;
        END;
        IF state NOT IN ('queued', 'running') OR pg_catalog.clock_timestamp() >= deadline THEN
            RETURN state;
        END IF;
        PERFORM pg_catalog.pg_sleep(0.25);
    END LOOP;
END
$$;
COMMENT ON FUNCTION automl_wait IS
    'Waits until a search is neither queued nor running, or for the timeout; returns its state.';

REVOKE ALL ON ROUTINE _automl_run_job_python, _automl_run_job, _automl_job_failed FROM PUBLIC;
GRANT EXECUTE ON ROUTINE _automl_run_job_python, _automl_run_job, _automl_job_failed TO automl_user;

-- Reading a search. Whoever may read its `_info` and `_summary` may call this.

CREATE OR REPLACE FUNCTION automl_importance(model_table text, options jsonb DEFAULT NULL)
RETURNS TABLE(parameter text, importance float8) LANGUAGE sql STABLE AS $$
    SELECT share.*
    FROM @extschema@._automl('automl_importance', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'options', options)) reply,
    pg_catalog.jsonb_to_recordset(reply.result) AS share(parameter text, importance float8)
$$;
COMMENT ON FUNCTION automl_importance IS
    'How much each varied parameter mattered to a search''s best scores; the shares add up to 1.';

-- MADlib's calls that prepare data.

CREATE OR REPLACE FUNCTION train_test_split(
    source_table text, output_table text, train_proportion float8,
    test_proportion float8 DEFAULT NULL, grouping_cols text DEFAULT NULL,
    target_cols text DEFAULT NULL, with_replacement boolean DEFAULT false,
    separate_output_tables boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('train_test_split', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'output_table', output_table,
        'train_proportion', train_proportion, 'test_proportion', test_proportion,
        'grouping_cols', grouping_cols, 'target_cols', target_cols,
        'with_replacement', with_replacement, 'separate_output_tables', separate_output_tables))
$$;
COMMENT ON FUNCTION train_test_split IS
    'Splits a table at random into training and test rows, in exact shares of each group.';

CREATE OR REPLACE FUNCTION training_preprocessor_dl(
    source_table text, output_table text, dependent_varname text, independent_varname text,
    buffer_size integer DEFAULT NULL, normalizing_const real DEFAULT 1.0,
    num_classes integer[] DEFAULT NULL, distribution_rules text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('training_preprocessor_dl', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'output_table', output_table,
        'dependent_varname', dependent_varname, 'independent_varname', independent_varname,
        'buffer_size', buffer_size, 'normalizing_const', normalizing_const,
        'num_classes', num_classes, 'distribution_rules', distribution_rules))
$$;
COMMENT ON FUNCTION training_preprocessor_dl IS
    'Packs training rows into shuffled buffers, with one-hot labels.';

CREATE OR REPLACE FUNCTION validation_preprocessor_dl(
    source_table text, output_table text, dependent_varname text, independent_varname text,
    training_preprocessor_table text, buffer_size integer DEFAULT NULL,
    distribution_rules text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('validation_preprocessor_dl', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'output_table', output_table,
        'dependent_varname', dependent_varname, 'independent_varname', independent_varname,
        'training_preprocessor_table', training_preprocessor_table, 'buffer_size', buffer_size,
        'distribution_rules', distribution_rules))
$$;
COMMENT ON FUNCTION validation_preprocessor_dl IS
    'Packs validation rows with the classes and the constant of packed training rows.';

CREATE OR REPLACE FUNCTION convert_bytea_to_real_array(var bytea) RETURNS real[]
LANGUAGE plpython3u IMMUTABLE STRICT AS $python$
import struct

if len(var) % 4:
    plpy.error(f"{len(var)} bytes are not a whole number of real values", sqlstate="22023")
return struct.unpack(f"<{len(var) // 4}f", var)
$python$;
COMMENT ON FUNCTION convert_bytea_to_real_array IS
    'Decodes a buffer of features from a packed table.';

CREATE OR REPLACE FUNCTION convert_bytea_to_smallint_array(var bytea) RETURNS smallint[]
LANGUAGE plpython3u IMMUTABLE STRICT AS $python$
import struct

if len(var) % 2:
    plpy.error(f"{len(var)} bytes are not a whole number of smallint values", sqlstate="22023")
return struct.unpack(f"<{len(var) // 2}h", var)
$python$;
COMMENT ON FUNCTION convert_bytea_to_smallint_array IS
    'Decodes a buffer of one-hot labels from a packed table.';

CREATE OR REPLACE FUNCTION gpu_configuration(
    output_table text, source text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('gpu_configuration', pg_catalog.jsonb_build_object(
        'output_table', output_table, 'source', source))
$$;
COMMENT ON FUNCTION gpu_configuration IS
    'Writes the GPUs that the segments hold into a new table.';

REVOKE ALL ON FUNCTION
    train_test_split, training_preprocessor_dl, validation_preprocessor_dl, gpu_configuration
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    train_test_split, training_preprocessor_dl, validation_preprocessor_dl, gpu_configuration
TO automl_user;

-- Only in a schema of the extension's own, and never in the place of another's function.
-- On a search_path that puts this schema before pg_catalog, a plain `version()` finds this one,
-- whatever its signature, so there it answers as PostgreSQL's.
DO $do$
BEGIN
    IF pg_catalog.current_schema() <> 'public'
        AND pg_catalog.to_regprocedure('@extschema@.version()') IS NULL
    THEN
        CREATE FUNCTION @extschema@.version() RETURNS text LANGUAGE sql STABLE AS $$
            SELECT CASE
                WHEN pg_catalog.pg_function_is_visible('pg_catalog.version()'::pg_catalog.regprocedure)
                THEN pg_catalog.concat(
                    'MADlib version: 2.1.0, deep learning only, provided by pg_automl ', extversion)
                ELSE pg_catalog.version()
            END
            FROM pg_catalog.pg_extension WHERE extname OPERATOR(pg_catalog.=) 'pg_automl'
        $$;
        COMMENT ON FUNCTION @extschema@.version() IS
            'Names the MADlib release whose deep-learning calls are provided.';
    END IF;
END
$do$;

-- Tables of architectures, of configurations and of custom functions.

CREATE OR REPLACE FUNCTION load_model(
    keras_model_arch_table text, model_arch json, model_weights bytea DEFAULT NULL,
    name text DEFAULT NULL, description text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_model', pg_catalog.jsonb_build_object(
        'keras_model_arch_table', keras_model_arch_table,
        'model_arch', model_arch::pg_catalog.text, 'name', name, 'description', description),
        model_weights)
$$;
COMMENT ON FUNCTION load_model IS
    'Adds a family or a Keras model, with any starting weights, to an architecture table.';

CREATE OR REPLACE FUNCTION load_keras_model(
    keras_model_arch_table text, model_arch json, model_weights bytea DEFAULT NULL,
    name text DEFAULT NULL, description text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_keras_model', pg_catalog.jsonb_build_object(
        'keras_model_arch_table', keras_model_arch_table,
        'model_arch', model_arch::pg_catalog.text, 'name', name, 'description', description),
        model_weights)
$$;
COMMENT ON FUNCTION load_keras_model IS
    'MADlib''s name for load_model.';

CREATE OR REPLACE FUNCTION delete_model(
    keras_model_arch_table text, model_id integer)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('delete_model', pg_catalog.jsonb_build_object(
        'keras_model_arch_table', keras_model_arch_table, 'model_id', model_id))
$$;
COMMENT ON FUNCTION delete_model IS
    'Removes an architecture, and the table with its last one.';

CREATE OR REPLACE FUNCTION delete_keras_model(
    keras_model_arch_table text, model_id integer)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('delete_keras_model', pg_catalog.jsonb_build_object(
        'keras_model_arch_table', keras_model_arch_table, 'model_id', model_id))
$$;
COMMENT ON FUNCTION delete_keras_model IS
    'MADlib''s name for delete_model.';

CREATE OR REPLACE FUNCTION generate_model_configs(
    model_arch_table text, model_selection_table text, model_id_list integer[],
    compile_params_grid text, fit_params_grid text, search_type text DEFAULT 'grid',
    num_configs integer DEFAULT NULL, random_state integer DEFAULT NULL,
    object_table text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('generate_model_configs', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_selection_table', model_selection_table,
        'model_id_list', model_id_list, 'compile_params_grid', compile_params_grid,
        'fit_params_grid', fit_params_grid, 'search_type', search_type, 'num_configs', num_configs,
        'random_state', random_state, 'object_table', object_table))
$$;
COMMENT ON FUNCTION generate_model_configs IS
    'Adds a whole grid, or random points of it, to a model-selection table.';

CREATE OR REPLACE FUNCTION load_model_selection_table(
    model_arch_table text, model_selection_table text, model_id_list integer[],
    compile_params_list varchar[], fit_params_list varchar[], object_table text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_model_selection_table', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_selection_table', model_selection_table,
        'model_id_list', model_id_list, 'compile_params_list', compile_params_list,
        'fit_params_list', fit_params_list, 'object_table', object_table))
$$;
COMMENT ON FUNCTION load_model_selection_table IS
    'Writes every combination of some models and parameter strings into a new table.';

CREATE OR REPLACE FUNCTION load_custom_function(
    object_table text, object text, name text, description text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_custom_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'name', name, 'description', description),
        pg_catalog.convert_to(object, 'UTF8'))
$$;
COMMENT ON FUNCTION load_custom_function(text, text, text, text) IS
    'Adds a loss or metric, as Python source over torch tensors. For superusers only.';

CREATE OR REPLACE FUNCTION load_custom_function(
    object_table text, object bytea, name text, description text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_custom_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'name', name, 'description', description),
        object)
$$;
COMMENT ON FUNCTION load_custom_function(text, bytea, text, text) IS
    'Adds a loss or metric, as Python source in UTF-8. For superusers only.';

CREATE OR REPLACE FUNCTION load_top_k_accuracy_function(
    object_table text, k integer)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('load_top_k_accuracy_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'k', k))
$$;
COMMENT ON FUNCTION load_top_k_accuracy_function IS
    'Adds the metric top_<k>_accuracy. For superusers only.';

CREATE OR REPLACE FUNCTION delete_custom_function(
    object_table text, id integer)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('delete_custom_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'id', id))
$$;
COMMENT ON FUNCTION delete_custom_function(text, integer) IS
    'Removes a custom function, and the table with its last one. For superusers only.';

CREATE OR REPLACE FUNCTION delete_custom_function(
    object_table text, name text)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('delete_custom_function', pg_catalog.jsonb_build_object(
        'object_table', object_table, 'name', name))
$$;
COMMENT ON FUNCTION delete_custom_function(text, text) IS
    'Removes a custom function by its name. For superusers only.';

REVOKE ALL ON FUNCTION
    load_model, load_keras_model, delete_model, delete_keras_model, generate_model_configs,
    load_model_selection_table, load_custom_function(text, text, text, text),
    load_custom_function(text, bytea, text, text), load_top_k_accuracy_function,
    delete_custom_function(text, integer), delete_custom_function(text, text)
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    load_model, load_keras_model, delete_model, delete_keras_model, generate_model_configs,
    load_model_selection_table, load_custom_function(text, text, text, text),
    load_custom_function(text, bytea, text, text), load_top_k_accuracy_function,
    delete_custom_function(text, integer), delete_custom_function(text, text)
TO automl_user;

-- Training step by step. `use_caching` is accepted, and data is always cached.

CREATE OR REPLACE FUNCTION fit_model(
    source_table text, model text, model_arch_table text, model_id integer, compile_params text,
    fit_params text, num_iterations integer, use_gpus boolean DEFAULT NULL,
    validation_table text DEFAULT NULL, metrics_compute_frequency integer DEFAULT NULL,
    warm_start boolean DEFAULT NULL, name text DEFAULT NULL, description text DEFAULT NULL,
    object_table text DEFAULT NULL, target text DEFAULT NULL, features text DEFAULT NULL,
    exclude text DEFAULT NULL, id_col text DEFAULT NULL, task text DEFAULT NULL,
    family text DEFAULT NULL, model_params_grid text DEFAULT NULL, signal_table text DEFAULT NULL,
    signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    signal_channels text DEFAULT NULL, window_size integer DEFAULT NULL,
    window_step integer DEFAULT NULL, validation_split float8 DEFAULT NULL,
    group_col text DEFAULT NULL, weight_col text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('fit_model', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model', model, 'model_arch_table', model_arch_table,
        'model_id', model_id, 'compile_params', compile_params, 'fit_params', fit_params,
        'num_iterations', num_iterations, 'use_gpus', use_gpus,
        'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'warm_start', warm_start,
        'name', name, 'description', description, 'object_table', object_table, 'target', target,
        'features', features, 'exclude', exclude, 'id_col', id_col, 'task', task, 'family', family,
        'model_params_grid', model_params_grid, 'signal_table', signal_table,
        'signal_key', signal_key, 'signal_order', signal_order, 'signal_channels', signal_channels,
        'window_size', window_size, 'window_step', window_step,
        'validation_split', validation_split, 'group_col', group_col, 'weight_col', weight_col))
$$;
COMMENT ON FUNCTION fit_model IS
    'Trains one configuration on packed or ordinary rows.';

CREATE OR REPLACE FUNCTION madlib_keras_fit(
    source_table text, model text, model_arch_table text, model_id integer, compile_params text,
    fit_params text, num_iterations integer, use_gpus boolean DEFAULT false,
    validation_table text DEFAULT NULL, metrics_compute_frequency integer DEFAULT NULL,
    warm_start boolean DEFAULT NULL, name text DEFAULT NULL, description text DEFAULT NULL,
    object_table text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_fit', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model', model, 'model_arch_table', model_arch_table,
        'model_id', model_id, 'compile_params', compile_params, 'fit_params', fit_params,
        'num_iterations', num_iterations, 'use_gpus', use_gpus IS TRUE,
        'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'warm_start', warm_start,
        'name', name, 'description', description, 'object_table', object_table, 'as_madlib', true))
$$;
COMMENT ON FUNCTION madlib_keras_fit IS
    'Trains one configuration on packed rows, as MADlib does.';

CREATE OR REPLACE FUNCTION fit_multiple_models(
    source_table text, model_output_table text, model_selection_table text, num_iterations integer,
    use_gpus boolean DEFAULT NULL, validation_table text DEFAULT NULL,
    metrics_compute_frequency integer DEFAULT NULL, warm_start boolean DEFAULT false,
    name text DEFAULT NULL, description text DEFAULT NULL, use_caching boolean DEFAULT false,
    target text DEFAULT NULL, features text DEFAULT NULL, exclude text DEFAULT NULL,
    id_col text DEFAULT NULL, task text DEFAULT NULL, family text DEFAULT NULL,
    model_params_grid text DEFAULT NULL, signal_table text DEFAULT NULL,
    signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    signal_channels text DEFAULT NULL, window_size integer DEFAULT NULL,
    window_step integer DEFAULT NULL, validation_split float8 DEFAULT NULL,
    group_col text DEFAULT NULL, weight_col text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('fit_multiple_models', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model', model_output_table,
        'model_selection_table', model_selection_table, 'num_iterations', num_iterations,
        'use_gpus', use_gpus, 'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'warm_start', warm_start,
        'name', name, 'description', description, 'target', target, 'features', features,
        'exclude', exclude, 'id_col', id_col, 'task', task, 'family', family,
        'model_params_grid', model_params_grid, 'signal_table', signal_table,
        'signal_key', signal_key, 'signal_order', signal_order, 'signal_channels', signal_channels,
        'window_size', window_size, 'window_step', window_step,
        'validation_split', validation_split, 'group_col', group_col, 'weight_col', weight_col))
$$;
COMMENT ON FUNCTION fit_multiple_models IS
    'Trains every configuration of a model-selection table on packed or ordinary rows.';

CREATE OR REPLACE FUNCTION madlib_keras_fit_multiple_model(
    source_table text, model_output_table text, model_selection_table text, num_iterations integer,
    use_gpus boolean DEFAULT false, validation_table text DEFAULT NULL,
    metrics_compute_frequency integer DEFAULT NULL, warm_start boolean DEFAULT false,
    name text DEFAULT NULL, description text DEFAULT NULL, use_caching boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_fit_multiple_model', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model', model_output_table,
        'model_selection_table', model_selection_table, 'num_iterations', num_iterations,
        'use_gpus', use_gpus IS TRUE, 'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'warm_start', warm_start,
        'name', name, 'description', description, 'as_madlib', true))
$$;
COMMENT ON FUNCTION madlib_keras_fit_multiple_model IS
    'Trains every configuration of a model-selection table on packed rows, as MADlib does.';

CREATE OR REPLACE FUNCTION madlib_keras_automl(
    source_table text, model_output_table text, model_arch_table text, model_selection_table text,
    model_id_list integer[], compile_params_grid text, fit_params_grid text,
    automl_method text DEFAULT 'hyperband', automl_params text DEFAULT NULL,
    random_state integer DEFAULT NULL, object_table text DEFAULT NULL,
    use_gpus boolean DEFAULT false, validation_table text DEFAULT NULL,
    metrics_compute_frequency integer DEFAULT NULL, name text DEFAULT NULL,
    description text DEFAULT NULL, use_caching boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_automl', pg_catalog.jsonb_build_object(
        'source_table', source_table, 'model_output_table', model_output_table,
        'model_arch_table', model_arch_table, 'model_selection_table', model_selection_table,
        'model_id_list', model_id_list, 'compile_params_grid', compile_params_grid,
        'fit_params_grid', fit_params_grid, 'automl_method', automl_method,
        'automl_params', automl_params, 'random_state', random_state, 'object_table', object_table,
        'use_gpus', use_gpus IS TRUE, 'validation_table', validation_table,
        'metrics_compute_frequency', metrics_compute_frequency, 'name', name,
        'description', description))
$$;
COMMENT ON FUNCTION madlib_keras_automl IS
    'Searches as automl_fit does, with MADlib''s defaults and only its tables.';

REVOKE ALL ON FUNCTION
    fit_model, madlib_keras_fit, fit_multiple_models, madlib_keras_fit_multiple_model,
    madlib_keras_automl
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    fit_model, madlib_keras_fit, fit_multiple_models, madlib_keras_fit_multiple_model,
    madlib_keras_automl
TO automl_user;

-- Evaluation and prediction with MADlib's output columns.

CREATE OR REPLACE FUNCTION madlib_keras_evaluate(
    model_table text, test_table text, output_table text, use_gpus boolean DEFAULT NULL,
    mst_key integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_evaluate', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'test_table', test_table, 'output_table', output_table,
        'use_gpus', use_gpus, 'mst_key', mst_key))
$$;
COMMENT ON FUNCTION madlib_keras_evaluate IS
    'Writes a model''s loss and first metric on packed rows into a new table.';

CREATE OR REPLACE FUNCTION madlib_keras_predict(
    model_table text, test_table text, id_col text, independent_varname text, output_table text,
    pred_type text DEFAULT 'prob', use_gpus boolean DEFAULT false, mst_key integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'test_table', test_table, 'id_col', id_col,
        'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pred_type, 'use_gpus', use_gpus, 'mst_key', mst_key))
$$;
COMMENT ON FUNCTION madlib_keras_predict(text, text, text, text, text, text, boolean, integer) IS
    'Predicts with a trained model: every class (prob) or the best (response).';

CREATE OR REPLACE FUNCTION madlib_keras_predict(
    model_table text, test_table text, id_col text, independent_varname text, output_table text,
    pred_type integer, use_gpus boolean DEFAULT false, mst_key integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'test_table', test_table, 'id_col', id_col,
        'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pg_catalog.jsonb_build_object('top', pred_type), 'use_gpus', use_gpus,
        'mst_key', mst_key))
$$;
COMMENT ON FUNCTION madlib_keras_predict(text, text, text, text, text, integer, boolean, integer) IS
    'Predicts with a trained model: the likeliest so many classes.';

CREATE OR REPLACE FUNCTION madlib_keras_predict(
    model_table text, test_table text, id_col text, independent_varname text, output_table text,
    pred_type float8, use_gpus boolean DEFAULT false, mst_key integer DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict', pg_catalog.jsonb_build_object(
        'model_table', model_table, 'test_table', test_table, 'id_col', id_col,
        'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pg_catalog.jsonb_build_object('threshold', pred_type), 'use_gpus', use_gpus,
        'mst_key', mst_key))
$$;
COMMENT ON FUNCTION madlib_keras_predict(text, text, text, text, text, float8, boolean, integer) IS
    'Predicts with a trained model: the classes above a probability.';

CREATE OR REPLACE FUNCTION madlib_keras_predict_byom(
    model_arch_table text, model_id integer, test_table text, id_col text,
    independent_varname text, output_table text, pred_type text DEFAULT 'prob',
    use_gpus boolean DEFAULT NULL, class_values text[] DEFAULT NULL,
    normalizing_const float8 DEFAULT NULL, dependent_count integer DEFAULT 1)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict_byom', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_id', model_id, 'test_table', test_table,
        'id_col', id_col, 'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pred_type, 'use_gpus', use_gpus, 'class_values', class_values,
        'normalizing_const', normalizing_const, 'dependent_count', dependent_count))
$$;
COMMENT ON FUNCTION madlib_keras_predict_byom(
    text, integer, text, text, text, text, text, boolean, text[], float8, integer) IS
    'Predicts with a Keras model of an architecture table: every class (prob) or the best (response).';

CREATE OR REPLACE FUNCTION madlib_keras_predict_byom(
    model_arch_table text, model_id integer, test_table text, id_col text,
    independent_varname text, output_table text, pred_type integer, use_gpus boolean DEFAULT NULL,
    class_values text[] DEFAULT NULL, normalizing_const float8 DEFAULT NULL,
    dependent_count integer DEFAULT 1)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict_byom', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_id', model_id, 'test_table', test_table,
        'id_col', id_col, 'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pg_catalog.jsonb_build_object('top', pred_type), 'use_gpus', use_gpus,
        'class_values', class_values, 'normalizing_const', normalizing_const,
        'dependent_count', dependent_count))
$$;
COMMENT ON FUNCTION madlib_keras_predict_byom(
    text, integer, text, text, text, text, integer, boolean, text[], float8, integer) IS
    'Predicts with a Keras model of an architecture table: the likeliest so many classes.';

CREATE OR REPLACE FUNCTION madlib_keras_predict_byom(
    model_arch_table text, model_id integer, test_table text, id_col text,
    independent_varname text, output_table text, pred_type float8, use_gpus boolean DEFAULT NULL,
    class_values text[] DEFAULT NULL, normalizing_const float8 DEFAULT NULL,
    dependent_count integer DEFAULT 1)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM @extschema@._automl('madlib_keras_predict_byom', pg_catalog.jsonb_build_object(
        'model_arch_table', model_arch_table, 'model_id', model_id, 'test_table', test_table,
        'id_col', id_col, 'independent_varname', independent_varname, 'output_table', output_table,
        'pred_type', pg_catalog.jsonb_build_object('threshold', pred_type), 'use_gpus', use_gpus,
        'class_values', class_values, 'normalizing_const', normalizing_const,
        'dependent_count', dependent_count))
$$;
COMMENT ON FUNCTION madlib_keras_predict_byom(
    text, integer, text, text, text, text, float8, boolean, text[], float8, integer) IS
    'Predicts with a Keras model of an architecture table: the classes above a probability.';

REVOKE ALL ON FUNCTION
    madlib_keras_evaluate,
    madlib_keras_predict(text, text, text, text, text, text, boolean, integer),
    madlib_keras_predict(text, text, text, text, text, integer, boolean, integer),
    madlib_keras_predict(text, text, text, text, text, float8, boolean, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, text, boolean, text[], float8, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, integer, boolean, text[], float8, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, float8, boolean, text[], float8, integer)
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION
    madlib_keras_evaluate,
    madlib_keras_predict(text, text, text, text, text, text, boolean, integer),
    madlib_keras_predict(text, text, text, text, text, integer, boolean, integer),
    madlib_keras_predict(text, text, text, text, text, float8, boolean, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, text, boolean, text[], float8, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, integer, boolean, text[], float8, integer),
    madlib_keras_predict_byom(text, integer, text, text, text, text, float8, boolean, text[], float8, integer)
TO automl_user;
