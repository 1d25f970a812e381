"""What the learners of forests share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import cast

from pg_automl.common.errors import Corrupt, NotSupported
from pg_automl.data.dataset import Dataset
from pg_automl.models.registry import family_named
from pg_automl.models.trees.forest import Forest
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.learners.base import SampleLearner
from pg_automl.training.run import ActiveRun
from pg_automl.training.sampling import Memo
from pg_automl.training.trees.encoding import CategoryEncoding


class ForestLearner(SampleLearner):
    def __init__(self, plan: Plan, jobs: Sequence[Job], dataset: Dataset, memo: Memo) -> None:
        super().__init__(plan, jobs, dataset, memo)
        family = family_named(plan.architecture(self.job.config).family)
        family.check_settings(self.settings, dataset.schema)
        self.forest = cast(Forest, self.run.member)
        """Of the kind to be grown, with no trees."""
        self.most_rows = family.most_rows(self.params, dataset.schema) or dataset.schema.rows
        self.encoding = CategoryEncoding(
            self.params["max_cat_to_onehot"], self.params["cat_smooth"]
        )

    def start(self, run: ActiveRun) -> None:
        if self.job.initial:
            raise NotSupported("trees cannot start from an earlier model's weights")

    @staticmethod
    @contextlib.contextmanager
    def reading_checkpoint() -> Iterator[None]:
        try:
            yield
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise Corrupt("this checkpoint is damaged", detail=repr(error)[:200]) from None
