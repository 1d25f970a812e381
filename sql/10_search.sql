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
