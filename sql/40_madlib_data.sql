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
