"""Preparing a fit for the remaining life of each reading's machine."""

from __future__ import annotations

import numpy as np

from pg_automl.tasks.supervised.preparing import FEWEST_SERIES, StreamPreparer


class FleetPreparer(StreamPreparer):
    @property
    def reason_to_hold_out_series(self) -> str | None:
        """A machine's latest rows would be scored on a failure that its earlier rows had taught."""
        if len(np.unique(self._timeline.series[self._timeline.timed])) < FEWEST_SERIES:
            return None
        return "the readings of a series share its event"

    @property
    def learns_age(self) -> bool:
        """Only the short-lived have failed so far, and the others will outlive every age seen.

        A model that knew the age would declare them all to be about to fail.
        """
        return False

    @property
    def reads_whole_series(self) -> bool:
        """Such a window tells the age too, and goes on growing beyond any that the fit has seen."""
        return False
