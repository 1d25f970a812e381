-- Waiting for a job. It loops here, since each look must give up its locks.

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
            state := @extschema@._automl_state(model_table);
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
