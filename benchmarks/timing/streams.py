"""Long streams: memory should follow the readings, and not the window's length."""

from __future__ import annotations

import statistics

import numpy as np

from timing.harness import bench, report

_SERIES, _CHANNELS, _BLOCK = 100, 4, 250_000
_FIRST_DAY = 8401
"""1 January 2023, in days since 2000."""
_QUICK = {"series_col": "machine", "time_col": "t", "family": "linear"}
_WINDOWS = {
    "family": "signal_net",
    "model_params_grid": {"preset": "pooled", "conv_width": 4, "conv_depth": 0, "ff_width": 8},
    "automl_method": "hyperopt",
    "automl_params": "num_configs=1, num_iterations=1",
}


def long_streams(sizes: tuple[int, ...] = (1_000_000, 10_000_000)) -> None:
    for readings in sizes:
        with bench() as here:
            channels = ", ".join(f"c{at} real" for at in range(_CHANNELS))
            blocks = (_block(start) for start in range(0, readings, _BLOCK))
            here.load("readings", f"machine int, t int, {channels}, y real", blocks)
            calls = [
                ("window of 16", {"window_size": 16}, "automl_predict"),
                ("window of 4096", {"window_size": 4096}, "automl_predict"),
                ("signal_net, 64", _WINDOWS | {"window_size": 64}, "automl_predict"),
                ("forecast", {"task": "forecast", "horizon": 24}, "automl_forecast"),
                ("anomaly", {"task": "anomaly", "target": None, "exclude": "y"}, "automl_detect"),
            ]
            for what, arguments, function in calls:
                here.restart()
                with here.peaks() as peaks:
                    fit = here.fit("readings", **_QUICK | arguments)
                report(f"{readings:,} readings, {what}", fit.seconds, note=f"peak MB {peaks}")
                with here.peaks() as peaks:
                    seconds = here.timed(f"SELECT {function}('m', 'readings', 'p'); DROP TABLE p")
                report(f"{function} on the same", seconds, note=f"peak MB {peaks}")


def many_series(series: int = 30_000, days: int = 1095, max_seconds: int = 300) -> None:
    """Three years of daily sales, most of them slow, forecast four weeks ahead."""
    with bench() as here:
        blocks = (_sales(day, series) for day in range(days))
        here.load("sales", "item int, day date, y int", blocks)
        told = {"series_col": "item", "time_col": "day", "task": "forecast", "horizon": 28}
        with here.peaks() as peaks:
            fit = here.fit("sales", max_seconds=max_seconds, **told)
        report(
            f"{series:,} series, max_seconds => {max_seconds}", fit.seconds, note=f"peak MB {peaks}"
        )
        with here.peaks() as peaks:
            seconds = here.timed("SELECT automl_forecast('m', 'sales', 'p')")
        report("automl_forecast on the same", seconds, note=f"peak MB {peaks}")


def _sales(day: int, series: int) -> list[np.ndarray]:
    """A binary date is a count of days, as an integer is."""
    items = np.arange(series, dtype=np.int32)
    rates = np.exp(items % 97 / 16 - 3) * (1 + 0.4 * np.sin(2 * np.pi * (day + items) / 7))
    sold = np.random.default_rng(day).poisson(rates * (1 + 0.3 * np.sin(2 * np.pi * day / 365)))
    return [items, np.full(series, _FIRST_DAY + day, np.int32), sold.astype(np.int32)]


def newest_minute(readings: int = 10_000_000, machines: int = 1000) -> None:
    """Each machine reports once a minute. The default detector learns from the first 600."""
    with bench() as here:
        channels = ", ".join(f"c{at} real" for at in range(_CHANNELS))
        blocks = (_block(start, machines) for start in range(0, readings, _BLOCK))
        here.load("readings", f"machine int, t int, {channels}, y real", blocks)
        here.db.execute("CREATE INDEX ON readings (t)")
        here.db.execute("CREATE VIEW sound AS SELECT * FROM readings WHERE t < 600")
        roles = {"series_col": "machine", "time_col": "t", "target": None, "exclude": "y"}
        here.fit("sound", task="anomaly", **roles)
        newest = readings // machines - 1
        query = f"SELECT automl_detect('m', 'readings', 'p', since => '{newest}'); DROP TABLE p"
        seconds = statistics.median(here.timed(query) for _ in range(5))
        window = here.value("SELECT max((params->>'window')::int) FROM m_info WHERE weight > 0")
        what = f"the newest minute of {machines:,} machines, in {readings:,} readings"
        report(what, seconds, note=f"window {window}; target 2 s")


def _block(start: int, series: int = _SERIES) -> list[np.ndarray]:
    times, machines = np.divmod(np.arange(start, start + _BLOCK, dtype=np.int32), series)
    noise = np.random.default_rng(start).normal(size=(_CHANNELS + 1, _BLOCK))
    return [machines, times, *(np.sin(times / 4 + machines) + noise / 4).astype(np.float32)]
