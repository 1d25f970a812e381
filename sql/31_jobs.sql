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
