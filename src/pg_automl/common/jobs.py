"""What backends and runners agree on about searches that outlive a call.

There is no queue table. A job is a durable search whose summary has a comment on its column
`state`. Only a table's owner can write a comment, it commits and rolls back with the search, and a
runner finds it in the catalog without reading any role's table.
"""

LOCK_CLASS = 0x616D6C
"""A search is alive while some connection holds the advisory lock (this, its table's OID)."""
REFUSED_CLASS = LOCK_CLASS + 1
"""A runner holds the advisory lock (this, a role's OID) while it cannot log in as that role."""
BELL_CLASS = LOCK_CLASS + 2
"""A session that has queued a job holds the advisory lock (this, 0). Unlike a notification, a
runner can see that from another database."""

MARK = "pg_automl: a job that has not ended, queued for "
"""And the name of the role. Tables that pass to another role must not run with its rights."""
RUNNER = "pg-automl runner"
RUNNER_OF_ALL = "pg-automl runner of all"
JOB = "pg-automl job"
"""The `application_name` of a runner's connections."""


def holder(oid: str) -> str:
    """SQL for the process of another connection that is at work on a search of this database."""
    return f"""(
    SELECT pg_catalog.min(l.pid) FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d
      ON d.oid = l.database AND d.datname = pg_catalog.current_database()
    WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 2
      AND l.classid = {LOCK_CLASS}::pg_catalog.oid AND l.objid = {oid}
      AND l.pid <> pg_catalog.pg_backend_pid())"""


JOBS = f"""
SELECT m.oid::pg_catalog.int8 AS oid, n.nspname, m.relname, r.rolname AS owner,
       r.oid::pg_catalog.int8 AS owner_oid, {holder("m.oid")} AS pid,
       CASE
           WHEN mark.description <> pg_catalog.concat('{MARK}', r.rolname)
           THEN 'was not its owner when it was queued'
           WHEN NOT EXISTS (SELECT FROM pg_catalog.pg_roles g WHERE g.rolname = 'automl_user'
                            AND pg_catalog.pg_has_role(r.oid, g.oid, 'USAGE'))
           THEN 'is not a member of automl_user'
           WHEN NOT r.rolcanlogin THEN 'cannot log in'
           WHEN NOT pg_catalog.has_database_privilege(
               r.oid, pg_catalog.current_database()::pg_catalog.text, 'CONNECT')
           THEN 'may not connect to this database'
           WHEN NOT pg_catalog.has_schema_privilege(r.oid, n.oid, 'USAGE')
           THEN 'may not use its schema'
       END AS obstacle,
       EXISTS (SELECT FROM pg_catalog.pg_locks l WHERE l.locktype = 'advisory' AND l.objsubid = 2
               AND l.classid = {REFUSED_CLASS}::pg_catalog.oid AND l.objid = r.oid) AS refused
FROM pg_catalog.pg_description mark
JOIN pg_catalog.pg_class s ON s.oid = mark.objoid AND s.tableoid = mark.classoid
JOIN pg_catalog.pg_attribute a ON a.attrelid = s.oid AND a.attnum = mark.objsubid
JOIN pg_catalog.pg_namespace n ON n.oid = s.relnamespace
JOIN pg_catalog.pg_roles r ON r.oid = s.relowner
JOIN pg_catalog.pg_class m ON m.relnamespace = n.oid AND m.relowner = r.oid
 AND m.relname = pg_catalog.left(s.relname::pg_catalog.text, -8)::pg_catalog.name
WHERE mark.objsubid > 0 AND pg_catalog.starts_with(mark.description, '{MARK}')
  AND a.attname = 'state' AND s.relkind = 'r' AND s.relpersistence <> 't'
  AND pg_catalog.right(s.relname::pg_catalog.text, 8) = '_summary'
  AND EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = m.oid AND indisprimary)
"""
"""The jobs of this database. An `obstacle` says of the owner why one cannot run.

A restore writes comments before the rows, and primary keys after them.
"""

HAS_RUNNER = f"""
SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_activity WHERE application_name = '{RUNNER_OF_ALL}'
               OR application_name = '{RUNNER}' AND datname = pg_catalog.current_database())
"""
