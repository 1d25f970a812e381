"""The guide to anomalies, as it is written, under the real pg_cron."""

import json

from tests.support.cron import cron_sandbox
from tests.support.manual import sql_blocks
from tests.support.sql import value

AWAIT_LISTENER = """
DO 'BEGIN WHILE NOT EXISTS (SELECT FROM listening) LOOP PERFORM pg_sleep(0.05); END LOOP; END';"""


def test_the_guide():
    with cron_sandbox() as sandbox:
        with sandbox.server.connect("automl") as db:
            db.execute("CREATE EXTENSION pg_cron; CREATE TABLE listening (); SELECT setseed(0)")
            for code in sql_blocks("anomalies"):
                db.execute(code)
            hot = "SELECT count(*) FROM scores WHERE is_anomaly AND pump = 2 AND cause = 'heat'"
            assert value(db, hot) >= 30
            # The next start of the server stands for the next minute.
            db.execute("TRUNCATE alarms")
            db.execute(
                "SELECT cron.alter_job(jobid, '@reboot', %s || command) FROM cron.job",
                [AWAIT_LISTENER],
            )
        sandbox.server.stop()
        with sandbox.up().server.connect("automl") as db:
            db.execute("LISTEN pump_alarms")
            db.execute("INSERT INTO listening DEFAULT VALUES")
            heard = [json.loads(note.payload) for note in db.notifies(timeout=60, stop_after=1)]
            heard += [json.loads(note.payload) for note in db.notifies(timeout=0.5)]
            assert sum((alarm["pump"], alarm["cause"]) == (2, "heat") for alarm in heard) >= 3
            recorded = value(db, "SELECT count(*) FROM alarms")
            assert recorded == len(heard)
            db.execute("CALL raise_alarms()")
            assert value(db, "SELECT count(*) FROM alarms") == recorded
