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
