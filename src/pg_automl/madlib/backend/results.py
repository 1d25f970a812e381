"""The output tables of `fit_model` and `fit_multiple_models`, with MADlib's columns first."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.database.interface import Row
from pg_automl.database.tables import definitions
from pg_automl.database.tables.outputs import model_of
from pg_automl.database.tables.writer import TableWriter, targets_with_classes
from pg_automl.madlib.backend.selection import Choice
from pg_automl.protocol.connection import Connection
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Prepared
from pg_automl.search.trial import Trial

_MODEL = {"model_weights": "bytea", "model_arch": "json"}
_MODELS = {
    "mst_key": "integer PRIMARY KEY",
    **_MODEL,
    "__dist_key__": "integer",
    "is_best": "boolean",
}
_HYPERBAND_COLUMNS = ("s", "i", "sweep")
_INFO = {name: kind for name, kind in definitions.INFO.items() if name not in _HYPERBAND_COLUMNS}
_FIT_MODEL_SUMMARY = {
    **dict.fromkeys(("source_table", "model"), "text"),
    **dict.fromkeys(("dependent_varname", "independent_varname"), "text[]"),
    "model_arch_table": "text",
    "model_id": "integer",
    **dict.fromkeys(("compile_params", "fit_params"), "text"),
    "num_iterations": "integer",
    **dict.fromkeys(("validation_table", "object_table"), "text"),
    "metrics_compute_frequency": "integer",
    **dict.fromkeys(("name", "description", "model_type"), "text"),
    "model_size": "float8",
    **dict.fromkeys(("start_training_time", "end_training_time"), "timestamp"),
    "metrics_elapsed_time": "float8[]",
    definitions.VERSION: "text",
    "num_classes": "integer[]",
    "dependent_vartype": "text[]",
    "normalizing_const": "real",
    **definitions.SCORES,
    "metrics_iters": "integer[]",
}
_FIT_MULTIPLE_SUMMARY = {
    **definitions.SUMMARY_HEAD,
    "object_table": "text",
    **dict.fromkeys(("num_iterations", "metrics_compute_frequency"), "integer"),
    "warm_start": "boolean",
}
_ADDED_SUMMARY = {"random_state": "text", "format_version": "integer", "placement": "text"}
"""These columns are pg_automl's own, and follow MADlib's in both summaries."""
_ADDED_FIT_MODEL_SUMMARY = {"metrics": "jsonb", "extra_tables": "text[]"}


def names_as_typed(model: str | None) -> Row:
    """Return the output's names as the caller typed them, since MADlib scripts compare the two."""
    typed = str(model).strip()
    info = f'{typed[:-1]}_info"' if typed.endswith('"') else f"{typed}_info"
    return {"model": model, "model_info": info}


@dataclass(frozen=True)
class Results:
    writer: TableWriter
    connection: Connection
    ledger: Ledger
    prepared: Prepared

    def write_one(self, choices: list[Choice], record: Row) -> None:
        (info,) = self._info(choices)
        self.writer.create("", _MODEL, "a trained model")
        self._add_model(self.ledger.kept()[0], {})
        self._summarise(
            _FIT_MODEL_SUMMARY | self._class_columns() | _ADDED_SUMMARY | _ADDED_FIT_MODEL_SUMMARY,
            record | info,
        )

    def write_several(self, choices: list[Choice], record: Row) -> None:
        kept = self.ledger.kept()
        info = self._info(choices)
        self.writer.create("", _MODELS, "trained models")
        for trial in sorted(kept, key=lambda trial: trial.key):
            values = {"mst_key": trial.key, "__dist_key__": 0, "is_best": trial is kept[0]}
            self._add_model(trial, values)
        self.writer.create("_info", _INFO, "one row for each model", info)
        longest = max((row["metrics_iters"] or [] for row in info), key=len)
        tail = definitions.summary_tail(self._class_columns()) | {"metrics_iters": "integer[]"}
        self._summarise(
            _FIT_MULTIPLE_SUMMARY | tail | _ADDED_SUMMARY, record | {"metrics_iters": longest}
        )

    def _info(self, choices: list[Choice]) -> list[Row]:
        """Return an info row for each choice that has a trial, which a stopped fit may lack.

        The parameter strings stay as they were given.
        """
        winner = self.ledger.winner()
        rows = []
        for choice in choices:
            trial = self.ledger.trials.get(choice.key)
            if trial:
                is_best = trial is winner
                row = definitions.info_row(self.ledger, trial, is_best, weight=float(is_best))
                given = {"compile_params": choice.compile_params, "fit_params": choice.fit_params}
                rows.append(row | given)
        return rows

    def _add_model(self, trial: Trial, values: Row) -> None:
        model = model_of(self.ledger, trial)
        plan = self.ledger.plan
        self.writer.add_model("", self.connection, model, plan.architecture(trial.config), values)

    def _class_columns(self) -> dict[str, str]:
        return self.writer.class_columns(targets_with_classes(self.ledger.plan, self.prepared))

    def _summarise(self, columns: dict[str, str], values: Row) -> None:
        plan = self.ledger.plan
        self.writer.create_summary(columns, "the summary of a fit", plan, self.prepared, values)
