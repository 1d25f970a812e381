"""The checks that the backend makes for every task on a stream."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.common.families import AUTO, FAMILIES
from pg_automl.common.layout import Column, Layout, Notice, Preparation
from pg_automl.common.limits import MAX_WINDOW, check_limit
from pg_automl.tasks.task import Task


class DerivedTask(Task):
    """A task that computes its own rows from the readings, and calibrates on held-out ones."""

    derives_rows = True

    def is_stream(self, layout: Layout, how: Preparation) -> bool:
        return layout.time is not None

    def roles(self, layout: Layout, how: Preparation, notices: list[Notice]) -> Layout:
        check_stream(layout, how, whole_windows=False)
        if layout.weight:
            raise InvalidParameter(f"task '{self.name}' takes no weight_col")
        if how.pretrained and not self.runs_pretrained:
            raise InvalidParameter(f"task '{self.name}' takes no pretrained")
        if how.validation_split == 0:
            raise InvalidParameter(f"task '{self.name}' needs held-out rows, for its level")
        return layout


def check_stream(layout: Layout, how: Preparation, whole_windows: bool) -> None:
    """Refuse what a stream cannot have. With `whole_windows`, the families read every step."""
    hint = "A longer time_step reaches further."
    check_limit("window_size", how.window_size or 0, MAX_WINDOW, hint)
    if layout.readings:
        raise InvalidParameter("signal_table cannot be given for a stream, or for anomalies")
    unable = set(how.families) - _stream_families(whole_windows)
    if unable:
        beside = " beside a family that reads whole windows" if whole_windows else ""
        raise InvalidParameter(
            f"family {shown(min(unable))} cannot do this task{beside}",
            "Use linear, trees, mlp or gaussian_process; or leave family out. For a class or a "
            "number, signal_net and intervals can take their place.",
        )


def _stream_families(whole_windows: bool) -> set[str]:
    supervised = {name: able for name, able in FAMILIES.items() if "numbers" in able.learns}
    if whole_windows:
        return {name for name, able in supervised.items() if able.needs == "signal"}
    return {AUTO} | {
        name for name, able in supervised.items() if able.reads_tables or able.needs == "history"
    }


def key_names(layout: Layout) -> list[str]:
    """Return the names of the columns that give a reading's series and time."""
    return [name for key in (layout.series, layout.time) if key for name in key.names]


def measured_features(layout: Layout) -> list[Column]:
    """Return the features, less those that give a reading's series and time."""
    keys = key_names(layout)
    return [feature for feature in layout.features if feature.name not in keys]
