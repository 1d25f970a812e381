"""A bag of terms, weighed by tf-idf and projected on a few scores and topics."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pg_automl.common.errors import Corrupt
from pg_automl.data.values.outcomes import Outcomes
from pg_automl.data.words.ridge import cross_fit
from pg_automl.data.words.terms import BITS

Terms = Callable[[Sequence[Any]], Iterator[tuple[np.ndarray, np.ndarray]]]
"""One of the functions of `terms`."""

_MOST_TERMS, _TOPIC_TERMS = 16_384, 2_048
"""Of words, and as many of runs of characters."""
_MOST_WEIGHTS = 500_000
_RUN_SHARE = 0.7
"""Of a row's runs of characters, where its words count 1."""
_TOPIC_ROWS = 5_000
_BLOCK_LENGTH = 100_000
_MOST_ROWS, _MOST_LENGTH = 50_000, 4_000_000
"""Of the sample that is learnt from. With many targets it is shorter."""
_UNKNOWN = 2**16 - 1
_STORED = {"terms": "<u4", "rarity": "<f2", "scores": "<f2", "offsets": "<f4", "topics": "<f2"}


class Bag:
    def __init__(self, split: Terms, terms: np.ndarray, rarity: np.ndarray) -> None:
        self._split, self._terms, self._rarity = split, terms, rarity.astype(np.float16)
        self._is_run = (terms >> BITS - 1).astype(np.int64)
        self._places = np.full(2**BITS, _UNKNOWN, np.uint16)
        self._places[terms] = np.arange(len(terms))
        self._arrays: dict[str, np.ndarray] = {"terms": terms, "rarity": rarity}

    @staticmethod
    def load(split: Terms, state: dict[str, Any]) -> Bag:
        try:
            arrays = {n: np.frombuffer(base64.b64decode(state[n]), t) for n, t in _STORED.items()}
            terms, scores, width = arrays["terms"], len(arrays["offsets"]), state["width"]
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
        split: Terms, values: Sequence[Any], outcomes: Outcomes, places: np.ndarray, topics: int,
        check: Callable[[], None],
    ) -> tuple[Bag, np.ndarray]:  # fmt: skip
        """`values` are those at `places` among the training rows.

        Also gives their numbers as a model must be trained on them, with scores from other folds.
        """
        most = min(_MOST_TERMS, _MOST_WEIGHTS // max(2 * outcomes.width, 1))
        bag, leading = _vocabulary(split, values, most)
        matrix = sparse.vstack([bag._weighed(block) for block in _blocks(values)], format="csr")
        scores, offsets = np.zeros((matrix.shape[1], 0)), np.zeros(0)
        crossed = np.zeros((len(values), 0))
        if outcomes.width:
            scores, offsets, crossed = cross_fit(
                matrix, outcomes.values(places), outcomes.weights[places], outcomes.folds[places],
                len(np.unique(outcomes.units[places])), check, outcomes.forward,
            )  # fmt: skip
        bag._project(scores, offsets, _topics(matrix[:_TOPIC_ROWS, :leading], topics))
        return bag, np.hstack([crossed, matrix @ bag._projection[:, outcomes.width :]])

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

    def numbers(self, values: Sequence[Any]) -> np.ndarray:
        """(values, width): the scores, and then the topics."""
        parts = [self._weighed(block) @ self._projection for block in _blocks(values)]
        return np.vstack(parts) + self._offsets

    def _project(self, scores: np.ndarray, offsets: np.ndarray, topics: np.ndarray) -> None:
        """Only the first terms have a part in the topics."""
        self._arrays |= {"scores": scores, "offsets": offsets, "topics": topics}
        padded = np.pad(topics, ((0, len(scores) - len(topics)), (0, 0)))
        self._projection = np.hstack([scores, padded]).astype(np.float16).astype(np.float32)
        self._offsets = np.pad(offsets, (0, topics.shape[1])).astype(np.float32)

    def _weighed(self, values: Sequence[Any]) -> sparse.csr_array:
        rows, terms = map(np.concatenate, zip(*self._split(values), strict=True))
        places = self._places[terms]
        keys, counts = np.unique((rows << 16 | places)[places != _UNKNOWN], return_counts=True)
        rows, places = keys >> 16, keys & _UNKNOWN
        weights, is_run = (1 + np.log(counts)) * self._rarity[places], self._is_run[places]
        halves = 2 * rows + is_run
        weights *= np.where(is_run, _RUN_SHARE, 1) / np.bincount(halves, weights**2)[halves] ** 0.5
        starts = np.searchsorted(rows, np.arange(len(values) + 1)).astype(np.int32)
        parts = weights.astype(np.float32), places.astype(np.int32), starts
        return sparse.csr_array(parts, (len(values), len(self._terms)))


def sample_size(length: float, targets: int) -> int:
    """How many values of this mean length there is time to learn from."""
    return int(min(_MOST_LENGTH / max(targets / 4, 1) ** 0.5 / (length + 1), _MOST_ROWS))


def _vocabulary(split: Terms, values: Sequence[Any], most: int) -> tuple[Bag, int]:
    """The commonest terms that are in several values; and how many come first, for the topics."""
    counts = np.zeros(2**BITS, np.int64)
    for block in _blocks(values):
        keys = np.sort(np.concatenate([rows << BITS | terms for rows, terms in split(block)]))
        np.add.at(counts, keys[np.diff(keys, prepend=-1) > 0] % 2**BITS, 1)
    terms = np.flatnonzero(counts > 1)
    terms = terms[np.argsort(-counts[terms], kind="stable")]
    halves = [terms[terms >> BITS - 1 == half][:most] for half in (0, 1)]
    leading = np.concatenate([half[:_TOPIC_TERMS] for half in halves])
    terms = np.concatenate([leading, *(half[_TOPIC_TERMS:] for half in halves)])
    return Bag(split, terms, 1 + np.log((len(values) + 1) / (counts[terms] + 1))), len(leading)


def _topics(matrix: sparse.csr_array, count: int) -> np.ndarray:
    """(terms, count): latent semantic analysis."""
    from sklearn.utils.extmath import randomized_svd  # takes a second, and prediction needs none

    topics = np.zeros((matrix.shape[1], count))
    if found := min(count, *matrix.shape):
        _, sizes, axes = randomized_svd(matrix, found, n_iter=3, random_state=0)
        topics[:, :found] = axes.T * (sizes > 1e-3 * sizes[0])
    return topics


def _blocks(values: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Short enough that their terms stay in the processor's cache. There is at least one."""
    start = length = 0
    for at, value in enumerate(values):
        if length > _BLOCK_LENGTH:
            yield values[start:at]
            start, length = at, 0
        length += len(value) + 1
    yield values[start:]
