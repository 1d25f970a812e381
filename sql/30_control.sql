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
