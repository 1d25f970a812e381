"""The guide to retraining, as it is written, under the real pg_cron."""

import re

from tests.support.cron import cron_sandbox
from tests.support.manual import sql_blocks
from tests.support.searches import until
from tests.support.sql import rows, value

RUNS = "SELECT status, return_message FROM cron.job_run_details WHERE end_time IS NOT NULL"


def test_the_guide():
    quick = "family => 'linear', automl_params => 'R=3, skip_last=1', random_state => 0"
    blocks = [re.sub(r"max_seconds => \d+", quick, code) for code in sql_blocks("retraining")]
    with cron_sandbox() as sandbox:
        sandbox.server.stop()  # pg_cron started before its database was there
        with sandbox.up().server.connect("automl") as db:
            db.execute("CREATE EXTENSION pg_cron")
            for code in blocks:
                db.execute(code)
            # Every start of the server is a night.
            db.execute("SELECT cron.alter_job(jobid, '@reboot') FROM cron.job")

        def night(change):
            with sandbox.server.connect("automl") as db:
                db.execute(f"DELETE FROM cron.job_run_details; {change}")
            sandbox.server.stop()
            with sandbox.up().server.connect("automl") as db:
                [(status, message)] = until(lambda: rows(db, RUNS))
                assert value(db, "SELECT count(risk) FROM risks") == 600
                right = "SELECT avg((s.churned = c.churned)::int) FROM churn_scores s"
                right += " JOIN customers c USING (id)"
                published = value(db, "SELECT published_at FROM churn_live")
                return status, message, published, value(db, right)

        status, message, first, right = night("UPDATE customers SET churned = NOT churned")
        assert (status, right > 0.9) == ("succeeded", True), message

        spoilt = "UPDATE customers SET churned = id % 2 = 0 WHERE seen <= current_date - 7"
        assert night(spoilt)[::2] == ("succeeded", first)

        status, message, published, _ = night("UPDATE customers SET churned = NULL")
        assert (status, published) == ("failed", first)
        assert "no row has a target" in message
