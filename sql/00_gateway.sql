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
LANGUAGE plpgsql
SET extra_float_digits = 1  -- or to_json would round
AS $$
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

CREATE OR REPLACE FUNCTION _automl_python_chunks(entry text, arguments jsonb)
RETURNS TABLE(texts text[], error jsonb)
LANGUAGE plpython3u AS $python$
plpy.execute('SELECT @extschema@._automl_load()')
from pg_automl.backend import gateway

return gateway.call_for_chunks(plpy, GD["pg_automl"], entry, arguments)
$python$;
COMMENT ON FUNCTION _automl_python_chunks IS 'Internal: runs a handler that gives its rows in chunks.';

CREATE OR REPLACE FUNCTION _automl_chunks(entry text, arguments jsonb) RETURNS TABLE(texts text[])
LANGUAGE plpgsql AS $$
DECLARE
    error jsonb;
BEGIN
    FOR texts, error IN SELECT * FROM @extschema@._automl_python_chunks(entry, arguments) LOOP
        IF error IS NOT NULL THEN
            PERFORM @extschema@._automl_raise(error);
        END IF;
        RETURN NEXT;
    END LOOP;
END
$$;
COMMENT ON FUNCTION _automl_chunks IS 'Internal: the chunks of a handler''s rows, or its error.';

CREATE OR REPLACE PROCEDURE _automl_committing(entry text, arguments jsonb, INOUT error jsonb)
LANGUAGE plpython3u AS $python$
plpy.execute('SELECT @extschema@._automl_load()')
from pg_automl.backend import gateway

return gateway.call(plpy, GD["pg_automl"], entry, arguments, None)[2:]
$python$;
COMMENT ON PROCEDURE _automl_committing IS 'Internal: runs a handler that commits.';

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
