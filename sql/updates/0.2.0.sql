-- These functions gain arguments. The script gives the new ones their bodies; they are made here so
-- that they can take over the old ones' grants.
CREATE FUNCTION automl_publish(
    model_table text, as_table text, mst_key integer DEFAULT NULL, force boolean DEFAULT NULL)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION automl_predict(
    model_table text, source_table text, output_table text,
    id_col text DEFAULT NULL, mst_key integer DEFAULT NULL,
    signal_table text DEFAULT NULL, signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    level float8 DEFAULT NULL, if_exists text DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS 'SELECT NULL::bigint';

CREATE FUNCTION automl_embed(text, text, text, text, integer, text, text, text, text)
RETURNS bigint LANGUAGE sql AS 'SELECT NULL::bigint';

CREATE FUNCTION automl_fit(
    text, text, text, text, integer[], text, text, text, text, integer, text, boolean, text,
    integer, text, text, boolean, text, text, text, text, text, text, text, text, text, text,
    text, integer, integer, float8, text, text, text, float8, integer, boolean,
    text, text, integer, text, text, boolean, boolean)
RETURNS TABLE(
    mst_key integer, objective text, score float8, trials integer, failed integer, seconds float8)
LANGUAGE plpgsql AS 'BEGIN END';

DO $$
DECLARE
    earlier regprocedure;
    successor regprocedure;
    grantee text;
BEGIN
    FOR earlier, successor IN
        WITH ours AS (
            SELECT p.oid, p.proname, p.pronargs
            FROM pg_catalog.pg_proc p
            JOIN pg_catalog.pg_depend d
              ON d.classid = 'pg_catalog.pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'
            JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid AND e.extname = 'pg_automl'
            WHERE p.proname IN ('automl_publish', 'automl_predict', 'automl_embed', 'automl_fit'))
        SELECT a.oid, b.oid FROM ours a JOIN ours b USING (proname) WHERE a.pronargs < b.pronargs
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', successor);
        FOR grantee IN
            SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
            FROM pg_catalog.pg_proc p,
                 pg_catalog.aclexplode(COALESCE(p.proacl, pg_catalog.acldefault('f', p.proowner))) a
            WHERE p.oid = earlier::oid
        LOOP
            EXECUTE pg_catalog.format('GRANT EXECUTE ON FUNCTION %s TO %s', successor, grantee);
        END LOOP;
        EXECUTE pg_catalog.format('DROP FUNCTION %s', earlier);
    END LOOP;
END
$$;
