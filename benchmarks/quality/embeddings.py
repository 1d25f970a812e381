"""Two things to do with smartwatch signals and no labels: cluster them, and find faults."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from psycopg import Connection
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_mutual_info_score, roc_auc_score

from quality.cases import WATCH, fit

WINDOW = 128
"""Readings: about two and a half seconds, or one repetition of an exercise."""
EXERCISES = 7
FAULTS = ("spikes", "noise", "outage")

Scores = Iterator[tuple[str, float, float]]


def clusters(db: Connection, seed: int, budget: str | None) -> Scores:
    """Adjusted mutual information of clusters with exercises, for seen and for new people."""
    step, grid = WINDOW // 2, f'{{"n_components": {EXERCISES}}}'
    seconds = _fit(db, seed, budget, step, family="gmvae", model_params_grid=grid)
    start = time.perf_counter()
    means = KMeans(EXERCISES, n_init=10, random_state=seed).fit(_windows(db, "train", step))
    peer_seconds = time.perf_counter() - start
    for side in ("train", "test"):
        truth, found = _embed(db, side, "watch_demo_readings", "exercise, cluster")
        yield f"gmvae, {side}", adjusted_mutual_info_score(truth, found), seconds
        found = means.predict(_windows(db, side, step))
        yield f"k-means, {side}", adjusted_mutual_info_score(truth, found), peer_seconds


def corruption(db: Connection, seed: int, budget: str | None) -> Scores:
    """How well reconstruction error tells corrupted windows from clean ones, as ROC area."""
    seconds = _fit(db, seed, budget, WINDOW, family="seq_autoencoder")
    clean = _windows(db, "train", WINDOW)
    windows, faults = _corrupt(db, np.random.default_rng(seed), clean.std())
    errors, codes = _embed(db, "test", "corrupted", "reconstruction_error, embedding")
    start = time.perf_counter()
    linear = PCA(len(codes[0]), random_state=seed).fit(clean)
    peer_seconds = time.perf_counter() - start
    peer_errors = np.square(linear.inverse_transform(linear.transform(windows)) - windows).mean(1)
    for fault in FAULTS:
        rows = np.isin(faults, [fault, "none"])
        yield f"autoencoder, {fault}", roc_auc_score(faults[rows] == fault, errors[rows]), seconds
        yield f"PCA, {fault}", roc_auc_score(faults[rows] == fault, peer_errors[rows]), peer_seconds


def _fit(db: Connection, seed: int, budget: str | None, step: int, **model: Any) -> float:
    data = {"task": "embedding", "features": "", "id_col": "id", "group_col": "subject"}
    windows = {"window_size": WINDOW, "window_step": step}
    return fit(db, seed, budget, **data, **WATCH.signal_arguments(), **windows, **model)


def _embed(db: Connection, samples: str, readings: str, columns: str) -> list[np.ndarray]:
    """Some columns of `automl_embed`'s output and of `samples`, in the order of `_windows`."""
    db.execute("DROP TABLE IF EXISTS embedded")
    db.execute(
        "SELECT automl_embed('model', %s, 'embedded',"
        " signal_table => %s, signal_key => 'sample_id', signal_order => 't')",
        [samples, readings],
    )
    rows = db.execute(
        f"SELECT {columns} FROM embedded JOIN {samples} USING (id) ORDER BY id, window_start"
    )
    return [np.array(column) for column in zip(*rows, strict=True)]


def _cut(signal: np.ndarray, step: int) -> list[np.ndarray]:
    return [signal[start : start + WINDOW] for start in range(0, len(signal) - WINDOW + 1, step)]


def _windows(db: Connection, samples: str, step: int) -> np.ndarray:
    signals = WATCH.signals(db, samples)
    return np.stack([window.ravel() for signal in signals for window in _cut(signal, step)])


def _corrupt(
    db: Connection, random: np.random.Generator, spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """Write the test signals to `corrupted`, with faults. Returns its windows and their faults."""
    signals = WATCH.signals(db, "test")
    windows = [window for signal in signals for window in _cut(signal, WINDOW)]  # views
    faults = random.choice(["none", *FAULTS], len(windows), p=[0.7, 0.1, 0.1, 0.1])
    for window, fault in zip(windows, faults, strict=True):
        start = random.integers(WINDOW - WINDOW // 4)
        stretch = window[start : start + WINDOW // 4]
        if fault == "spikes":
            at = random.choice(WINDOW, 4, replace=False)
            window[at, random.integers(3)] += 5 * spread * random.choice([-1, 1], 4)
        elif fault == "noise":
            stretch += random.normal(0, spread, stretch.shape)
        elif fault == "outage":
            stretch[:] = 0
    db.execute("DROP TABLE IF EXISTS corrupted; CREATE TABLE corrupted (LIKE watch_demo_readings)")
    ids = db.execute("SELECT id FROM test ORDER BY id").fetchall()
    with db.cursor().copy("COPY corrupted FROM STDIN") as copy:
        for (sample,), signal in zip(ids, signals, strict=True):
            for t, reading in enumerate(signal.tolist()):
                copy.write_row((sample, t, *reading))
    return np.stack([window.ravel() for window in windows]), faults
