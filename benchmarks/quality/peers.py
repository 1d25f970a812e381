"""What a practitioner would try first, on the same rows and inputs, with every core."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from psycopg import Connection
from scipy import stats
from sklearn import ensemble
from sklearn.preprocessing import OneHotEncoder

from quality.cases import Case


class Peers:
    def __init__(self, db: Connection, case: Case) -> None:
        self._regression = case.task == "regression"
        columns = ", ".join(filter(None, [case.target, case.features]))
        train, test = (
            db.execute(f"SELECT {columns} FROM {side} ORDER BY id").fetchall()
            for side in ("train", "test")
        )
        self._train = np.arange(len(train) + len(test)) < len(train)
        target, *features = zip(*train, *test, strict=True)
        self._target = np.array(target, float if self._regression else None)
        parts = [self._encoded(column) for column in features]
        self._signals = None
        if case.data.channels:
            signals = case.data.signals(db, "train") + case.data.signals(db, "test")
            parts.append(np.stack([_statistics(signal) for signal in signals]))
            longest = max(map(len, signals))
            self._signals = np.stack(
                [np.pad(s.T, ((0, 0), (0, longest - len(s)))) for s in signals]
            )
        self._table = np.hstack(parts)

    def _encoded(self, column: tuple[Any, ...]) -> np.ndarray:
        if any(isinstance(value, str) for value in column):
            values = np.array(column, object)[:, None]
            encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
            return encoder.fit(values[self._train]).transform(values)
        return np.array(column, float).reshape(len(column), -1)

    def scores(self, seed: int) -> Iterator[tuple[str, float, float]]:
        """Each peer's name, its accuracy or R² on the test rows, and the seconds of its fit."""
        kind = "Regressor" if self._regression else "Classifier"
        forest = getattr(ensemble, f"RandomForest{kind}")(200, random_state=seed, n_jobs=-1)
        yield "random forest", *self._score(forest, self._table)
        boosted = getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=seed)
        yield "boosted trees", *self._score(boosted, self._table)
        if self._signals is not None:
            # Imported late: only signals need aeon, and it takes seconds.
            from aeon.classification.convolution_based import MiniRocketClassifier
            from aeon.regression.convolution_based import MiniRocketRegressor

            rocket = MiniRocketRegressor if self._regression else MiniRocketClassifier
            yield "MiniRocket", *self._score(rocket(random_state=seed, n_jobs=-1), self._signals)

    def _score(self, model: Any, inputs: np.ndarray) -> tuple[float, float]:
        start = time.perf_counter()
        model.fit(inputs[self._train], self._target[self._train])
        seconds = time.perf_counter() - start
        return float(model.score(inputs[~self._train], self._target[~self._train])), seconds


def _statistics(signal: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [
            signal.mean(0),
            signal.std(0),
            *np.quantile(signal, [0, 0.25, 0.5, 0.75, 1], axis=0),
            stats.skew(signal),
            stats.kurtosis(signal),
            np.abs(np.diff(signal, axis=0)).mean(0),
        ]
    )
