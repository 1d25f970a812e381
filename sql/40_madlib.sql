-- Those of MADlib's calls that need no handler.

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
