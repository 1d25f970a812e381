"""Tables with every kind of input, and a small model of each."""

TABLES = """
SELECT setseed(0.5);
CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
CREATE DOMAIN code AS char(5);
CREATE TABLE mixed AS
SELECT id, x::float8 AS x, (1e6 + random())::real AS "Big Real", (random() * 9)::int AS n,
       round(random()::numeric, 3) AS exact, (random() * 5000)::numeric::money AS price,
       random() < 0.5 AS flag, (enum_range(NULL::mood))[1 + id % 3] AS mood,
       (ARRAY['a', 'bb', 'ccc'])[1 + id % 7 % 3]::char(3) AS padded,
       (ARRAY['x', 'yy'])[1 + id % 5 % 2]::code AS code,
       (ARRAY['tail', 'tail ', 'żółć "q"'])[1 + id % 11 % 3] AS word,
       repeat('long', 60 + id % 2 * 10) || id % 4 AS long,
       date '2024-01-01' + (random() * 3)::int AS day,
       timestamp '2024-03-30' + random() * interval '2 days' AS stamp,
       timestamptz '2024-03-30 00:00+00' + random() * interval '2 days' AS instant,
       time '00:00' + random() * interval '23 hours' AS clock,
       timetz '00:00+02' + random() * interval '23 hours' AS zoned,
       (id % 3 - 1) * interval '1 month' - random() * interval '40 days' AS span,
       ARRAY[random(), random(), 1e-60] AS vector, ARRAY[id % 4, id % 6] AS counts,
       x > 0.5 AS high, (ARRAY['low', 'mid %', 'top "1"'])[1 + floor(x * 3)] AS band,
       1000 + 10 * x AS y, -x AS "Z", ARRAY[x, 1 - x] AS pair
FROM (SELECT id, random() AS x FROM generate_series(1, 120) id) t;
UPDATE mixed SET x = NULL, mood = NULL, day = NULL, vector = NULL, flag = NULL WHERE id % 10 = 0;
UPDATE mixed SET "Big Real" = 'NaN', stamp = 'infinity', vector[2] = NULL WHERE id % 10 = 1;
UPDATE mixed SET x = 'Infinity', vector[1] = '-Infinity', counts = '{}' WHERE id % 10 = 2;

CREATE TABLE base AS
SELECT id, x1, x2, x1 + x2 > 0 AS label, x1 - x2 AS gap
FROM (SELECT id, random() * 4 - 2 AS x1, random() * 4 - 2 AS x2 FROM generate_series(1, 200) id) t;

CREATE TABLE samples AS
SELECT id, random() AS setting, (ARRAY['slow', 'fast'])[1 + id % 2] AS pace
FROM generate_series(1, 40) id;
CREATE TABLE readings AS
SELECT id AS sample, t, nullif(sin(t * (1 + id % 2) / 3.0) * (t % 13 <> 1)::int, 0) AS a,
       CASE WHEN id % 5 = 0 THEN 7.3 WHEN t % 17 = 0 THEN 'NaN' ELSE 100 + random() END AS b
FROM samples, generate_series(1, 40 + id * 7) t;
CREATE TABLE waves AS
SELECT s.*, array_agg(a ORDER BY t) AS a, array_agg(b ORDER BY t) AS b,
       array_agg(ARRAY[a, b] ORDER BY t) AS signal
FROM samples s JOIN readings r ON r.sample = s.id GROUP BY s.id, s.setting, s.pace;

CREATE TABLE pictures AS
SELECT id, id % 2 AS side, (
    SELECT array_agg(line) FROM (
        SELECT array_agg(ARRAY[(random() * 255)::int, x * (id % 2), y]) AS line
        FROM generate_series(1, 6) y, generate_series(1, 8) x GROUP BY y) lines) AS pixels
FROM generate_series(1, 40) id;
"""

_MIXED = 'high, band, y, "Z", pair'
_READINGS = {"signal_table": "readings", "signal_key": "sample", "signal_order": "t"}
_POOLED = '{"preset": "pooled", "sample_scaling": true, "compressor_pool_size": 2}'
MODELS = {
    "bands": ("mixed", {"target": "band", "exclude": _MIXED, "automl_params": "R=3, ensemble=2"}),
    "amounts": ("mixed", {"target": 'y, "Z", pair', "exclude": _MIXED, "family": "mlp"}),
    "sums": ("base", {"target": "label", "features": "x1, x2", "family": "mlp"}),
    "gaps": ("base", {"target": "gap", "features": "x1, x2", "family": "mlp"}),
    "from_readings": ("samples", {"target": "pace", "model_params_grid": _POOLED, **_READINGS}),
    "from_arrays": (
        "waves",
        {"target": "setting", "features": "a, b", "model_params_grid": '{"preset": "bank"}'},
    ),
    "sides": ("pictures", {"target": "side"}),
    "coder": ("samples", {"task": "embedding", "features": "", "window_size": 16, **_READINGS}),
}


def fit(db, name, source, arguments):
    arguments = {"automl_params": "R=3, skip_last=1", "random_state": 1, **arguments}
    named = "".join(f", {key} => %({key})s" for key in arguments)
    db.execute(f"SELECT automl_fit('{source}', '{name}'{named})", arguments)


def stock(db):
    db.execute(TABLES)
    for name, (source, arguments) in MODELS.items():
        fit(db, name, source, arguments)
        function = "automl_embed" if name == "coder" else "automl_predict"
        db.execute(f"SELECT {function}('{name}', '{source}', '{name}_bulk')")
