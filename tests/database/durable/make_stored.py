"""Record this release's tables and its extension's script, for every later release to open.

python -m tests.database.durable.make_stored
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psycopg

from pg_automl import __version__
from pg_automl.admin.release import Release
from tests.support.backbones import tiny_dino
from tests.support.madlib import COMPILE, FIT, Script, dense
from tests.support.pictures import create_bars
from tests.support.sandboxes import open_folder, paused, temporary_sandbox
from tests.support.searches import plan, queue, run, search
from tests.support.sql import call, fit

FOLDER = Path(__file__).parent / "stored"
# Untidy on purpose: a later release may read such columns in another way, and must still give
# these models what they were trained on.
_DATA = """
CREATE SCHEMA stored;
SET search_path = stored, public;
CREATE TABLE samples AS
SELECT id, round(sin(n)::numeric, 2)::float8 AS x, n % 2 = 0 AS even, chr(97 + n % 3) AS batch,
       (n % 5)::text || '.0' AS typed, date '2024-01-01' + n AS day,
       CASE n WHEN 7 THEN 1e6 WHEN 8 THEN 1 ELSE 0 END::float8 AS spike,
       ARRAY[n % 4, CASE n WHEN 9 THEN 1e4 ELSE n % 7 END]::real[] AS pair,
       CASE WHEN sin(n) > 0 THEN 'high' ELSE 'low' END AS y,
       CASE n WHEN 3 THEN 9999 ELSE round(exp(sin(n))::numeric, 2) END::float8 AS amount
FROM generate_series(1, 48) id, LATERAL (SELECT id % 40 AS n) copies;
CREATE TABLE readings AS
SELECT id AS sample, t, round((1000 + x + sin(t * (1 + id % 2)))::numeric, 2)::float8 AS level
FROM samples, generate_series(1, 12) t;
CREATE TABLE orders AS
SELECT id, sin(id)::float8 AS x, (ARRAY['north', 'south', 'west'])[1 + id % 3] AS region,
       replace(round(cos(id)::numeric + 2, 2)::text, '.', ',') AS typed,
       timestamptz '2024-01-01 00:00+00' + id * interval '31 hours' AS placed,
       jsonb_build_object('size', id % 7, 'colour', chr(97 + id % 4)) AS details,
       ARRAY[chr(97 + id % 2), chr(99 + id % 5)] AS tags,
       format('the parcel came %s and it was %s, said buyer number %s',
              (ARRAY['early', 'late', 'today'])[1 + id % 3],
              CASE WHEN sin(id) > 0 THEN 'very good' ELSE 'quite bad' END, id) AS review,
       CASE WHEN sin(id) + cos(3 * id) / 2 > 0 THEN 'kept' ELSE 'returned' END AS y,
       round(exp(3 * sin(id) + id % 7 / 3.0)::numeric, 2)::float8 AS amount
FROM generate_series(1, 120) id;
CREATE TABLE grids AS
SELECT id, id % 2 AS y, (
    SELECT array_agg(line ORDER BY down) FROM (
        SELECT down, array_agg(ARRAY[across * (id % 2), down, id % 5] ORDER BY across) AS line
        FROM generate_series(1, 6) down, generate_series(1, 6) across GROUP BY down) lines
) AS pixels
FROM generate_series(1, 24) id;
CREATE TABLE sales AS
SELECT shop, date '2024-01-01' + n AS day, (n + shop) % 9 = 0 AS on_offer,
       round((20 * shop + n / 10.0 + 5 * (n % 7) + 12 * ((n + shop) % 9 = 0)::int
              + sin(n * n * shop))::numeric, 2)::float8 AS y,
       round((sin(n / 3.0 + shop) + cos(n * n) / 5)::numeric, 2)::float8 AS heat
FROM generate_series(1, 3) shop, generate_series(0, 146) n;
CREATE TABLE past_sales AS SELECT * FROM sales WHERE day < date '2024-01-01' + 140;
"""
_MLP = {"depth": 1, "width": 4, "activation": "relu", "dropout": 0, "norm": "none"}
_SIGNAL = {"signal_table": "readings", "signal_key": "sample", "signal_order": "t", "features": "x"}
_POOLED = {"preset": "pooled", "conv_width": 2, "conv_depth": 1, "conv_kernel_size": 3}
_POOLED |= {"ff_depth": 0, "ff_width": 4, "param_ff_width": 2, "param_ff_depth": 0}
SEARCHES = {
    "classes": {"exclude": "amount", "model_params_grid": _MLP},
    "numbers": {
        "target": "amount",
        "exclude": "y",
        "model_params_grid": _MLP,
        "automl_params": "R=4, eta=2, refit=true, ensemble=2",
    },
    "pooled": {**_SIGNAL, "model_params_grid": _POOLED},
}
"""Each is stored finished, and as `<name>_stopped`."""
MODELS = SEARCHES | {
    "bank": {**_SIGNAL, "model_params_grid": {"preset": "bank", "bank_filters": 16}}
}


@dataclass(frozen=True)
class Example:
    """A fit, and the call that applies it to its source."""

    source: str
    arguments: dict
    function: str = "automl_predict"
    options: dict | None = None

    def apply(self, db, model, output):
        call(db, self.function, model, self.source, output, **self.options or {})


_CLASSES = {"exclude": "amount"}
_AMOUNTS = {"target": "amount", "exclude": "y"}
_INTERVAL = {"level": 0.8}
_FEW_TREES = {"num_boost_round": 3, "num_leaves": 4, "min_data_in_leaf": 3}
_STREAM = {"series_col": "shop", "time_col": "day"}
_FORECAST = {**_STREAM, "task": "forecast", "horizon": 7, "features": ""}
_ANOMALY = {"task": "anomaly", "target": None}
_CODER = {"encoding": 2, "units_conv": 2, "units_lstm": 2, "units_dense": 4}
_EMBEDDING = {**_SIGNAL, "task": "embedding", "target": None, "features": "", "window_size": 6}
MODULE = "torch.nn:Linear"


def _family(name, **params):
    return {"family": name, "model_params_grid": params}


EXAMPLES = {
    "blend": Example("orders", {**_CLASSES, "automl_params": "R=3, folds=2, ensemble=3"}),
    "tuned_threshold": Example("orders", {**_CLASSES, "family": "linear", "objective": "f1_macro"}),
    "linear": Example("orders", {**_AMOUNTS, "family": "linear"}, options=_INTERVAL),
    "trees": Example("orders", {**_AMOUNTS, **_family("trees", **_FEW_TREES)}, options=_INTERVAL),
    "gaussian_process": Example("orders", {**_AMOUNTS, "family": "gaussian_process"}),
    "by_time": Example("orders", {**_AMOUNTS, "family": "linear", "time_col": "placed"}),
    "intervals": Example("samples", {**_SIGNAL, **_family("intervals", n_estimators=2)}),
    "cnn": Example("grids", _family("cnn", width=4)),
    "photos": Example("bars", _family("cnn", width=4, pool="mean")),
    "seq_autoencoder": Example(
        "samples", {**_EMBEDDING, **_family("seq_autoencoder", **_CODER)}, "automl_embed"
    ),
    "gmvae": Example(
        "samples", {**_EMBEDDING, **_family("gmvae", n_components=2, **_CODER)}, "automl_embed"
    ),
    "stream": Example("past_sales", {**_STREAM, **_family("trees", **_FEW_TREES)}),
    "stream_signal": Example("past_sales", {**_STREAM, **_family("signal_net", **_POOLED)}),
    "baseline": Example("past_sales", {**_FORECAST, "family": "baseline"}, "automl_forecast"),
    "forecast": Example(
        "past_sales",
        {**_FORECAST, "target": "y, heat", **_family("mlp", **_MLP)},
        "automl_forecast",
    ),
    "known_ahead": Example(
        "past_sales",
        {**_FORECAST, "features": "on_offer", **_family("trees", **_FEW_TREES)},
        "automl_forecast",
        {"future_table": "sales"},
    ),
    "stream_detector": Example(
        "past_sales",
        {**_STREAM, **_ANOMALY, "features": "y, heat", **_family("trees", **_FEW_TREES)},
        "automl_detect",
    ),
    "row_detector": Example("orders", {**_ANOMALY, "features": "x, amount"}, "automl_detect"),
}
"""With `MODELS` and MADlib's, a model of every task and family. Recorded since 0.2.0."""
STOPPED_EXAMPLES = ("blend", "stream", "forecast", "stream_detector")
"""Each is also stored unfinished, as `<name>_stopped`."""
ALLOWED = ("module", "pretrained")
"""Models that need the administrator's leave, with the source of each in `<name>_source`."""


def _record_examples(db):
    for name, example in EXAMPLES.items():
        fit(db, example.source, name, keep_models=1, **example.arguments)
        example.apply(db, name, f"{name}_predicted")
    for name in STOPPED_EXAMPLES:
        example = EXAMPLES[name]
        arguments = example.arguments | {"automl_params": "R=3", "keep_models": 1}
        fit(db, example.source, f"{name}_stopped", run=False, **arguments)
        run(db, f"{name}_stopped", max_seconds=0)


def _record_allowed(db, backbone):
    db.execute("CREATE TABLE module_source AS SELECT id, x, y FROM orders")
    db.execute("CREATE TABLE pretrained_source AS SELECT id, photo, y FROM bars")
    fit(db, "module_source", "module", keep_models=1, **_family("module", module=MODULE))
    fit(db, "pretrained_source", "pretrained", keep_models=1, family="linear", pretrained=backbone)
    for name in ALLOWED:
        call(db, "automl_predict", name, f"{name}_source", f"{name}_predicted")


def _record_history(db):
    """`live` serves `linear`, and served `trees` before that."""
    call(db, "automl_publish", "trees", "live")
    call(db, "automl_publish", "linear", "live")


def _record_searches(db):
    for name, own in MODELS.items():
        arguments = {"source": "samples", "automl_params": "R=4, eta=2", "keep_models": 1} | own
        search(db, name, **arguments)
        db.execute(f"SELECT automl_predict('{name}', 'samples', '{name}_predicted')")
        if name in SEARCHES:
            plan(db, f"{name}_stopped", **arguments)
            run(db, f"{name}_stopped", max_seconds=0)
    db.execute("SELECT automl_publish('classes', 'serving')")


def _record_madlib(db):
    madlib = Script(db, "public")
    madlib.training_preprocessor_dl("samples", "packed", "y", "pair", None, 10.0)
    madlib.load_keras_model("library", dense(4, 2, inputs=2))
    madlib.madlib_keras_fit("packed", "keras", "library", 1, COMPILE, FIT, 3)
    madlib.madlib_keras_predict("keras", "samples", "id", "pair", "keras_predicted")
    madlib.madlib_keras_evaluate("keras", "packed", "keras_evaluated")


def record(sandbox, backbone):
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        db.execute(_DATA)
        create_bars(db, count=24)
        _record_searches(db)
        _record_madlib(db)
        _record_examples(db)
        _record_allowed(db, backbone)
        _record_history(db)
        with paused(sandbox.runner_pid):
            queue(db, "job", source="samples", keep_models=1, **SEARCHES["classes"])
            _write(sandbox)


def _write(sandbox):
    installation = sandbox.installation
    command = [installation.bindir / "pg_dump", "--schema=stored", "--no-owner"]
    command += ["--rows-per-insert=1000", sandbox.dsn]
    dump = subprocess.check_output(command, env=installation.environment(), text=True)
    # What is left is plain SQL that any supported server takes.
    dump = re.sub(
        r"^(--|\\|SET |SELECT pg_catalog\.set_config|$).*\n", "", dump, flags=re.MULTILINE
    )
    folder = FOLDER / __version__
    folder.mkdir(parents=True, exist_ok=True)
    heading = "-- Recorded by make_stored.py. Never edit it.\n"
    (folder / "tables.sql").write_text(heading + dump)
    scripts = sorted(Release().sql.glob("*.sql"))
    (folder / "extension.sql").write_text(heading + "\n".join(s.read_text() for s in scripts))


if __name__ == "__main__":
    with open_folder() as home:
        tiny = tiny_dino(home)
        with temporary_sandbox(segments=2, allow_module=[MODULE], allow_pretrained=[tiny]) as own:
            record(own, tiny)
