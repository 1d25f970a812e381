-- A function that has gained arguments is a new one to PostgreSQL, and a call would match both.
-- So after an update the new one takes over the old one's grants, and the old one is dropped.
DO $$
DECLARE
    earlier regprocedure;
    successor regprocedure;
    grantee text;
    grantable boolean;
BEGIN
    FOR earlier, successor IN
        WITH ours AS (
            SELECT p.oid, p.proname, p.pronargs, p.pronargdefaults,
                   pg_catalog.string_to_array(p.proargtypes::text, ' ') AS types
            FROM pg_catalog.pg_proc p
            JOIN pg_catalog.pg_depend d
              ON d.classid = 'pg_catalog.pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'
            JOIN pg_catalog.pg_extension e ON e.oid = d.refobjid AND e.extname = 'pg_automl')
        SELECT a.oid, b.oid
        FROM ours a JOIN ours b USING (proname)
        WHERE a.pronargs BETWEEN b.pronargs - b.pronargdefaults AND b.pronargs - 1
          AND a.types = b.types[1:a.pronargs]
    LOOP
        FOR grantee IN
            SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
            FROM pg_catalog.pg_proc p,
                 pg_catalog.aclexplode(COALESCE(p.proacl, pg_catalog.acldefault('f', p.proowner))) a
            WHERE p.oid = successor::oid AND a.grantee <> p.proowner
        LOOP
            EXECUTE pg_catalog.format('REVOKE ALL ON ROUTINE %s FROM %s', successor, grantee);
        END LOOP;
        FOR grantee, grantable IN
            SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END,
                   a.is_grantable
            FROM pg_catalog.pg_proc p,
                 pg_catalog.aclexplode(COALESCE(p.proacl, pg_catalog.acldefault('f', p.proowner))) a
            WHERE p.oid = earlier::oid
        LOOP
            EXECUTE pg_catalog.format(
                'GRANT EXECUTE ON ROUTINE %s TO %s%s', successor, grantee,
                CASE WHEN grantable THEN ' WITH GRANT OPTION' END);
        END LOOP;
        EXECUTE pg_catalog.format('DROP ROUTINE %s', earlier);
    END LOOP;
END
$$;
