-- automl_publish gains `force`. The script gives the new function its body; it is made here so that
-- it can take over the old one's grants.
CREATE FUNCTION automl_publish(
    model_table text, as_table text, mst_key integer DEFAULT NULL, force boolean DEFAULT NULL)
RETURNS void LANGUAGE sql AS '';

DO $$
DECLARE
    successor constant text := 'automl_publish(text, text, integer, boolean)';
    grantee text;
BEGIN
    EXECUTE pg_catalog.format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', successor);
    FOR grantee IN
        SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_catalog.pg_proc p,
             pg_catalog.aclexplode(COALESCE(p.proacl, pg_catalog.acldefault('f', p.proowner))) a
        WHERE p.oid = 'automl_publish(text, text, integer)'::regprocedure::oid
    LOOP
        EXECUTE pg_catalog.format('GRANT EXECUTE ON FUNCTION %s TO %s', successor, grantee);
    END LOOP;
END
$$;

DROP FUNCTION automl_publish(text, text, integer);
