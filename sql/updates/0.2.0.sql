-- These functions gain arguments. The script gives the new ones their bodies; they are made here so
-- that they can take over the old ones' grants.
CREATE FUNCTION automl_publish(
    model_table text, as_table text, mst_key integer DEFAULT NULL, force boolean DEFAULT NULL)
RETURNS void LANGUAGE sql AS '';

CREATE FUNCTION automl_predict(
    model_table text, source_table text, output_table text,
    id_col text DEFAULT NULL, mst_key integer DEFAULT NULL,
    signal_table text DEFAULT NULL, signal_key text DEFAULT NULL, signal_order text DEFAULT NULL,
    level float8 DEFAULT NULL)
RETURNS bigint LANGUAGE sql AS 'SELECT NULL::bigint';

DO $$
DECLARE
    earlier text;
    successor text;
    grantee text;
BEGIN
    FOR earlier, successor IN VALUES
        ('automl_publish(text, text, integer)', 'automl_publish(text, text, integer, boolean)'),
        ('automl_predict(text, text, text, text, integer, text, text, text)',
         'automl_predict(text, text, text, text, integer, text, text, text, float8)')
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', successor);
        FOR grantee IN
            SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
            FROM pg_catalog.pg_proc p,
                 pg_catalog.aclexplode(COALESCE(p.proacl, pg_catalog.acldefault('f', p.proowner))) a
            WHERE p.oid = earlier::regprocedure::oid
        LOOP
            EXECUTE pg_catalog.format('GRANT EXECUTE ON FUNCTION %s TO %s', successor, grantee);
        END LOOP;
        EXECUTE pg_catalog.format('DROP FUNCTION %s', earlier);
    END LOOP;
END
$$;
