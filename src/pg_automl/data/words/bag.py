"""A bag of terms, weighed by tf-idf and projected on a few scores and topics."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pg_automl.common.errors import Corrupt
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.data.words.ridge import Ridges, fit_ridges
from pg_automl.data.words.terms import BITS

Terms = Callable[[Sequence[Any]], Iterator[tuple[np.ndarray, np.ndarray]]]
"""One of the functions of `terms`."""

_MOST_TERMS = 16_384
"""Of words, and as many of runs of characters. A term's place then fits in 16 bits."""
_TOPIC_TERMS = 2_048
"""The commonest of each sort. Rarer terms have next to no part in the main topics."""
_MOST_WEIGHTS = 500_000
"""Terms times targets, which keeps a stored bag to about a megabyte."""
_RUN_SHARE = 0.7
"""Of a row's runs of characters, where its words count 1. Stored models depend on it."""
_TOPIC_ROWS = 5_000
_BLOCK_LENGTH = 100_000
"""Characters whose terms are taken at once, so that they stay in the processor's cache."""
_MOST_ROWS = 50_000
_MOST_LENGTH = 4_000_000
"""Of the sample that is learnt from, which then takes seconds. With many targets it is shorter."""
_UNKNOWN = 2**16 - 1
_STORED = {"terms": "<u4", "rarity": "<f2", "scores": "<f2", "offsets": "<f4", "topics": "<f2"}


class Bag:
    def __init__(self, split: Terms, terms: np.ndarray, rarity: np.ndarray) -> None:
        self._split = split
        self._terms = terms
        self._rarity = rarity.astype(np.float16)
        self._is_run = (terms >> BITS - 1).astype(np.int64)
        self._places = np.full(2**BITS, _UNKNOWN, np.uint16)
        self._places[terms] = np.arange(len(terms))
        self._arrays: dict[str, np.ndarray] = {"terms": terms, "rarity": rarity}

    @staticmethod
    def load(split: Terms, state: dict[str, Any]) -> Bag:
        try:
            arrays = {n: np.frombuffer(base64.b64decode(state[n]), t) for n, t in _STORED.items()}
            terms = arrays["terms"]
            scores = len(arrays["offsets"])
            width = state["width"]
            if not len(arrays["rarity"]) == len(terms) <= 2 * _MOST_TERMS or not 0 <= width <= 256:
                raise ValueError("its sizes disagree")
            bag = Bag(split, terms, arrays["rarity"])
            topics = arrays["topics"].reshape(-1 if width > scores else 0, width - scores)
            bag._project(arrays["scores"].reshape(len(terms), scores), arrays["offsets"], topics)
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise Corrupt("this model's terms are damaged", detail=repr(error)[:200]) from None
        return bag

    @staticmethod
    def learn(
        split: Terms,
        values: Sequence[Any],
        outcomes: Outcomes,
        places: np.ndarray,
        topics: int,
        check: Callable[[], None],
    ) -> tuple[Bag, Ridges]:
        """Learn from the `values` at `places` among the training rows.

        The bag has the regression that learns from all of them. The others are for training.
        """
        early = np.flatnonzero(outcomes.never_held_out(places))
        most = min(_MOST_TERMS, _MOST_WEIGHTS // max(2 * outcomes.width, 1))
        bag, leading = _vocabulary(split, values, early, most)
        matrix = bag.matrix(values)
        fitting = outcomes.cross_fitting
        targets = outcomes.values(places)
        cells = fitting.cells[places]
        ridges = fit_ridges(matrix, targets, outcomes.weights[places], cells, fitting, check)
        axes = _topics(matrix[early[:_TOPIC_ROWS]][:, :leading], topics)
        bag._project(ridges.weights[fitting.ALL], ridges.offsets[fitting.ALL], axes)
        return bag, ridges

    @staticmethod
    def scores_in(state: dict[str, Any]) -> int:
        """How many of a stored bag's numbers are scores."""
        return len(base64.b64decode(state["offsets"])) // np.dtype(_STORED["offsets"]).itemsize

    @property
    def width(self) -> int:
        return len(self._offsets)

    @property
    def state(self) -> dict[str, Any]:
        stored = {name: self._arrays[name].astype(kind).tobytes() for name, kind in _STORED.items()}
        return {n: base64.b64encode(b).decode() for n, b in stored.items()} | {"width": self.width}

    def tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the terms in ascending order, their rarities and projections, and the offsets."""
        order = np.argsort(self._terms)
        return self._terms[order], self._rarity[order], self._projection[order], self._offsets

    def numbers(self, values: Sequence[Any]) -> np.ndarray:
        """Return the scores and then the topics, with a row for each value."""
        return np.vstack([self.projected(self._weighed(block)) for block in _blocks(values)])

    def matrix(self, values: Sequence[Any]) -> sparse.csr_array:
        """Return each value's terms, weighed by tf-idf."""
        return sparse.vstack([self._weighed(block) for block in _blocks(values)], format="csr")

    def projected(self, matrix: sparse.csr_array) -> np.ndarray:
        """Return the scores and then the topics of the rows of a `matrix`."""
        return np.asarray(matrix @ self._projection + self._offsets)

    def _project(self, scores: np.ndarray, offsets: np.ndarray, topics: np.ndarray) -> None:
        """Set what `projected` multiplies by. Only the first terms have a part in the topics."""
        self._arrays |= {"scores": scores, "offsets": offsets, "topics": topics}
        padded = np.pad(topics, ((0, len(scores) - len(topics)), (0, 0)))
        self._projection = np.hstack([scores, padded]).astype(np.float16).astype(np.float32)
        self._offsets = np.pad(offsets, (0, topics.shape[1])).astype(np.float32)

    def _weighed(self, values: Sequence[Any]) -> sparse.csr_array:
        rows, terms = map(np.concatenate, zip(*self._split(values), strict=True))
        places = self._places[terms]
        keys, counts = np.unique((rows << 16 | places)[places != _UNKNOWN], return_counts=True)
        rows = keys >> 16
        places = keys & _UNKNOWN
        weights = (1 + np.log(counts)) * self._rarity[places]
        is_run = self._is_run[places]
        halves = 2 * rows + is_run
        weights *= np.where(is_run, _RUN_SHARE, 1) / np.bincount(halves, weights**2)[halves] ** 0.5
        starts = np.searchsorted(rows, np.arange(len(values) + 1)).astype(np.int32)
        parts = weights.astype(np.float32), places.astype(np.int32), starts
        return sparse.csr_array(parts, (len(values), len(self._terms)))


def sample_size(length: float, targets: int) -> int:
    """Return how many values of this mean length there is time to learn from."""
    return int(min(_MOST_LENGTH / max(targets / 4, 1) ** 0.5 / (length + 1), _MOST_ROWS))


def _vocabulary(
    split: Terms, values: Sequence[Any], early: np.ndarray, most: int
) -> tuple[Bag, int]:
    """Return a bag of the commonest terms that repeat, and how many lead it, for the topics.

    It lists the terms of all values, so that a refit can learn new words. But only the `early`
    values, which no run holds out, decide how rare a term is and which terms lead.
    """
    early_counts = _term_counts(split, [values[at] for at in early])
    later = np.setdiff1d(np.arange(len(values)), early)
    counts = early_counts + _term_counts(split, [values[at] for at in later])
    terms = np.flatnonzero(counts > 1)
    terms = terms[np.argsort(-counts[terms], kind="stable")]
    halves = [terms[terms >> BITS - 1 == half][:most] for half in (0, 1)]
    halves = [half[np.lexsort((half, -early_counts[half]))] for half in halves]
    leading = np.concatenate([half[:_TOPIC_TERMS] for half in halves])
    terms = np.concatenate([leading, *(half[_TOPIC_TERMS:] for half in halves)])
    rarity = 1 + np.log((len(early) + 1) / (early_counts[terms] + 1))
    return Bag(split, terms, rarity), len(leading)


def _term_counts(split: Terms, values: Sequence[Any]) -> np.ndarray:
    """Count, for each hash, the values that have a term with it."""
    counts = np.zeros(2**BITS, np.int64)
    for block in _blocks(values):
        keys = np.sort(np.concatenate([rows << BITS | terms for rows, terms in split(block)]))
        np.add.at(counts, keys[np.diff(keys, prepend=-1) > 0] % 2**BITS, 1)
    return counts


def _topics(matrix: sparse.csr_array, count: int) -> np.ndarray:
    """Return each term's weight in each topic, by latent semantic analysis."""
    from sklearn.utils.extmath import randomized_svd  # takes a second, and prediction needs none

    topics = np.zeros((matrix.shape[1], count))
    found = min(count, *matrix.shape)
    if found:
        _, sizes, axes = randomized_svd(matrix, found, n_iter=3, random_state=0)
        topics[:, :found] = axes.T * (sizes > 1e-3 * sizes[0])
    return topics


def _blocks(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Cut the values into blocks of limited length. There is at least one."""
    start = length = 0
    for at, value in enumerate(values):
        if length > _BLOCK_LENGTH:
            yield values[start:at]
            start = at
            length = 0
        length += len(value) + 1
    yield values[start:]
