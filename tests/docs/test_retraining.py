"""The guide to retraining, as it is written, under the real pg_cron."""

import re

from pg_automl.admin.demo import load_penguins
from tests.support.cron import cron_sandbox
from tests.support.manual import sql_blocks
from tests.support.searches import until
from tests.support.sql import rows, value

RUNS = "SELECT status, return_message FROM cron.job_run_details WHERE end_time IS NOT NULL"
SWAPPED = """UPDATE penguins SET sex = CASE sex WHEN 'male' THEN 'female'
    WHEN 'female' THEN 'male' END"""


def test_the_guide():
    quick = "family => 'linear', automl_params => 'R=3, skip_last=1', random_state => 0"
    blocks = [re.sub(r"max_seconds => \d+", quick, code) for code in sql_blocks("retraining")]
    with cron_sandbox() as sandbox:
        sandbox.server.stop()  # pg_cron started before its database was there
        with sandbox.up().server.connect("automl") as db:
            db.execute("CREATE EXTENSION pg_cron")
            load_penguins(db)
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
                assert value(db, "SELECT count(sex) FROM sexes") == 344
                right = "SELECT avg((s.sex = c.sex)::int) FROM sexing_scores s"
                right += " JOIN penguins c USING (id)"
                published = value(db, "SELECT published_at FROM sexing_live")
                return status, message, published, value(db, right)

        status, message, first, right = night(SWAPPED)
        assert (status, right > 0.85) == ("succeeded", True), message

        spoilt = "UPDATE penguins SET sex = (ARRAY['male', 'female'])[1 + id % 2] WHERE year < 2009"
        assert night(spoilt)[::2] == ("succeeded", first)

        status, message, published, _ = night("UPDATE penguins SET sex = NULL")
        assert (status, published) == ("failed", first)
        assert "no row has a target" in message
