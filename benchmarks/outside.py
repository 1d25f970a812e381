"""Time a fit and a prediction from outside the server, against the same inside it.

    python benchmarks/outside.py DSN [--repeats 3]

DSN is an empty database on this machine, without the extension, reached over loopback TCP. The
inside runs use a sandbox of their own. The target is at most 1.2 times as long.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections import defaultdict

import psycopg

from pg_automl.client import AutoML, Service
from sandboxes import temporary_sandbox

SEGMENTS = 2
TABLES = f"""
SELECT setseed(0);
CREATE TABLE large AS
SELECT *, x0 + x1 * x2 > x3 + 0.25 AS label
FROM (SELECT id, (ARRAY['x', 'y', 'z'])[1 + id % 3] AS kind,
             {", ".join(f"random() AS x{n}" for n in range(20))}
      FROM generate_series(1, 300000) id) drawn;
CREATE TABLE small AS SELECT * FROM large LIMIT 5000;
ANALYZE
"""
FITS = {
    "small": {"family": "mlp, trees", "automl_params": "R=9"},
    "large": {"family": "linear", "automl_params": "R=3, skip_last=1"},
}


def compare(inside: AutoML, outside: AutoML, repeats: int) -> None:
    clients = {"inside": inside, "outside": outside}
    for side, client in clients.items():
        began = time.perf_counter()
        client.fit("small", "first", target="label", progress=False, **FITS["large"])
        print(f"A first, tiny fit {side}, with any start: {time.perf_counter() - began:.1f} s")
        client.drop("first")
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for repeat in range(repeats):
        for table, arguments in FITS.items():
            models = []
            for side, client in clients.items():
                model = f"{table}_{repeat}"
                began = time.perf_counter()
                client.fit(
                    table, model, target="label", random_state=0, progress=False, **arguments
                )
                seconds[f"fit {table}"][side].append(time.perf_counter() - began)
                models.append(client.export(model, "safetensors"))
                if table == "large":
                    began = time.perf_counter()
                    client.predict_into(model, table, f"{model}_predicted")
                    seconds["predict large"][side].append(time.perf_counter() - began)
            if models[0] != models[1]:
                raise SystemExit(f"the models of {table} differ")
    for case, sides in seconds.items():
        first, second = (statistics.median(sides[side]) for side in clients)
        print(f"{case:14} inside {first:6.2f} s  outside {second:6.2f} s  {second / first:.2f} x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dsn")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with temporary_sandbox(segments=SEGMENTS) as sandbox:
        for dsn in (sandbox.dsn, options.dsn):
            with psycopg.connect(dsn, autocommit=True) as db:
                db.execute(TABLES)
        with AutoML(sandbox.dsn) as inside, AutoML(options.dsn, Service(segments=SEGMENTS)) as out:
            compare(inside, out, options.repeats)


if __name__ == "__main__":
    main()
