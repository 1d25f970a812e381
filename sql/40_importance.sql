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
