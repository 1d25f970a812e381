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
