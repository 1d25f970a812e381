"""Typed calls for the extension's functions."""

from __future__ import annotations

import contextlib
import datetime
import json
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import sqlalchemy as sa
from rich.console import Console

from pg_automl.client import database, notebook, search, terminal
from pg_automl.client.database import ClientConnection, Rows, quote
from pg_automl.client.notebook import Report
from pg_automl.client.outside.service import Service, ServiceProcess
from pg_automl.client.report import page
from pg_automl.client.search import LeaderboardRow, Progress, Search
from pg_automl.client.wording import printable
from pg_automl.common.layout import Notice
from pg_automl.common.routines import forms_of
from pg_automl.common.values import Frame, is_frame, is_pandas, plain
from pg_automl.hyperparameters.literals import write_assignments
from pg_automl.search.schedule import Rung

if TYPE_CHECKING:
    from pg_automl.training.predictor import Predictor

Source: TypeAlias = str | Frame
"""The name of a table or a view, or a data frame."""
Columns = str | Sequence[str]
"""A list in SQL's spelling, or the columns' exact names."""
Grid = str | Mapping[str, Any]
Input = Mapping[str, Any] | Sequence[Any]
"""One row by its columns' names, or an array of numbers."""

_ORDERED_COLUMNS = 4
"""Enough for an id, a window, or a series and a time."""
_FORECASTING = ("automl_forecast", "automl_forecasts")
"""Their rows are not the source's."""

log = logging.getLogger("pg_automl.client")


class Fit(NamedTuple):
    mst_key: int | None
    objective: str
    score: float | None
    trials: int
    failed: int
    seconds: float

    def _repr_html_(self) -> str:
        return notebook.table(self._fields, [self])


class Interval(NamedTuple):
    prediction: float
    lower: float
    upper: float


class Promotion(NamedTuple):
    promoted: bool
    metric: str
    candidate: float
    incumbent: float | None


class Compiled(NamedTuple):
    exact: bool
    metric: str
    model: float | None
    compiled: float | None
    bytes: int


class AutoML:
    """Each call takes a connection from the engine, and commits what it does.

    Given a `service`, or a database without the extension, the work is done on this machine.
    Notices are printed, unless `notices` is false or the logger `pg_automl.client` takes them.
    """

    def __init__(
        self, url: sa.Engine | sa.URL | str, service: Service | None = None, notices: bool = True
    ) -> None:
        self._notices = notices
        self._service = ServiceProcess(service)
        self.engine = database.engine_for(url)
        self._owns_engine = self.engine is not url

    def __enter__(self) -> AutoML:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End any segments of its own, and the connections unless the engine is the caller's."""
        self._service.stop()
        if self._owns_engine:
            self.engine.dispose()

    def schedule(self, r: int, eta: int = 3, skip_last: int = 0) -> Rows[Rung]:
        rows = self._call("hyperband_schedule", r=r, eta=eta, skip_last=skip_last)
        return Rows(Rung._fields, (Rung(*row) for row in rows))

    def fit(
        self,
        source: Source,
        model: str,
        *,
        target: Columns | None = None,
        features: Columns | None = None,
        exclude: Columns | None = None,
        task: str | None = None,
        series_col: Columns | None = None,
        family: str | None = None,
        automl_params: Grid | None = None,
        model_params_grid: Grid | None = None,
        compile_params_grid: Grid | None = None,
        fit_params_grid: Grid | None = None,
        signal_channels: Columns | None = None,
        objective: str | None = None,
        max_seconds: float | None = None,
        random_state: int | None = None,
        pretrained: str | Sequence[str] | None = None,
        progress: bool = True,
        **arguments: Any,
    ) -> Fit:
        """`automl_fit`. Its other arguments go by their names in SQL. Ctrl-C cancels it."""
        if isinstance(automl_params, Mapping):
            automl_params = write_assignments(dict(automl_params))
        if isinstance(arguments.get("monotone"), Mapping):
            arguments["monotone"] = _options(dict(arguments["monotone"]))
        step = arguments.get("time_step")
        if step is not None:
            arguments["time_step"] = str(plain(step))
        if pretrained is not None:
            names = [pretrained] if isinstance(pretrained, str) else pretrained
            arguments["pretrained"] = ", ".join(names)
        arguments |= {
            "source_table": source,
            "model_output_table": model,
            "target": _listed(target),
            "features": _listed(features),
            "exclude": _listed(exclude),
            "series_col": _listed(series_col),
            "signal_channels": _listed(signal_channels),
            "model_params_grid": _grid(model_params_grid),
            "compile_params_grid": _grid(compile_params_grid),
            "fit_params_grid": _grid(fit_params_grid),
            "task": task,
            "family": family,
            "automl_params": automl_params,
            "objective": objective,
            "max_seconds": max_seconds,
            "random_state": random_state,
        }
        with self._session(model if progress else None) as db:
            return Fit(*db.call("automl_fit", arguments)[0])

    def examples(
        self,
        entities: str,
        output: str,
        events: str,
        outcome: str,
        ahead: str | datetime.timedelta,
        **arguments: Any,
    ) -> int:
        """`automl_examples`, into a new table. Returns the number of rows."""
        arguments |= {"entity_table": entities, "output_table": output, "events": events}
        return int(self._call("automl_examples", outcome=outcome, ahead=ahead, **arguments)[0][0])

    def run(
        self,
        model: str,
        more_sweeps: int = 0,
        max_seconds: float | None = None,
        progress: bool = True,
    ) -> None:
        """Start, resume or extend a search that was planned with `run=False`."""
        arguments = {"model_table": model, "more_sweeps": more_sweeps, "max_seconds": max_seconds}
        with self._session(model if progress else None) as db:
            db.call("automl_run", arguments, "CALL")

    def wait(self, model: str, timeout: float | datetime.timedelta | None = None) -> str:
        """Return the state of a job once it has ended, or after `timeout`, which may be in
        seconds."""
        if isinstance(timeout, int | float):
            timeout = datetime.timedelta(seconds=timeout)
        return str(self._call("automl_wait", model_table=model, timeout=timeout)[0][0])

    def stop(self, model: str) -> bool:
        return bool(self._call("automl_stop", model_table=model)[0][0])

    def progress(self) -> Rows[Progress]:
        with self._session() as db:
            return search.progress(db)

    def leaderboard(self, model: str, limit: int | None = 10) -> Rows[LeaderboardRow]:
        """Return the winner, then the other trials from best to worst."""
        with self._session() as db:
            return Search(db, model).leaderboard(limit)

    def importance(self, model: str) -> dict[str, float]:
        return dict(self._call("automl_importance", model_table=model))

    def predict(self, model: str, source: Source, **arguments: Any) -> Rows[Any]:
        """Return the rows of `automl_predict`, by id or in a frame's order; no table is left."""
        return self._applied("automl_predict", model, source, arguments)

    def predict_into(self, model: str, source: Source, output: str, **arguments: Any) -> int:
        """`automl_predict`, into a new table. Returns the number of rows."""
        tables = {"model_table": model, "source_table": source, "output_table": output}
        return int(self._call("automl_predict", **tables, **arguments)[0][0])

    def embed(self, model: str, source: Source, **arguments: Any) -> Rows[Any]:
        """Return the rows of `automl_embed`; no table is left."""
        return self._applied("automl_embed", model, source, arguments)

    def forecast(self, model: str, source: Source, **arguments: Any) -> Rows[Any]:
        """Return the rows of `automl_forecast`; no table is left."""
        return self._applied("automl_forecast", model, source, arguments)

    def detect(self, model: str, source: Source, **arguments: Any) -> Rows[Any]:
        """Return the rows of `automl_detect`; no table is left."""
        return self._applied("automl_detect", model, source, arguments)

    def predictions(self, model: str, source: Source, **options: Any) -> Rows[Any]:
        """Return the rows of `automl_predictions`. `label` stands for the option `class`."""
        options = _label_as_class(options)
        return self._returned("automl_predictions", model, source, options)

    def forecasts(self, model: str, source: Source, **options: Any) -> Rows[Any]:
        """Return the rows of `automl_forecasts`, which writes nothing."""
        return self._returned("automl_forecasts", model, source, options)

    def anomalies(self, model: str, source: Source, **options: Any) -> Rows[Any]:
        """Return the rows of `automl_anomalies`, which writes nothing."""
        return self._returned("automl_anomalies", model, source, options)

    def evaluate(self, model: str, source: Source, **arguments: Any) -> Rows[Any]:
        """Rows of `metric`, `label` and `value`. `label` is a class, a target, a group or None.

        An option, such as `by`, may be given as a keyword.
        """
        verb = "SELECT metric, class AS label, value FROM"
        (routine,) = forms_of("automl_evaluate")
        names = {argument.name for argument in routine.arguments}
        given = arguments.pop("options", None) or {}
        options = json.loads(given) if isinstance(given, str) else dict(given)
        options |= {name: arguments.pop(name) for name in set(arguments) - names}
        options = _label_as_class(options)
        columns = [] if isinstance(source, str) else list(source.columns)
        for name in ("by", "labels"):
            if options.get(name) in columns:
                options[name] = quote(options[name])
        tables = {"model_table": model, "source_table": source}
        return self._call("automl_evaluate", verb, **tables, **arguments, options=_options(options))

    def explain(self, model: str, row: Input, **options: Any) -> Rows[Any]:
        """Rows of `feature`, `value` and `contribution`, and last the baseline. `label` stands
        for the option `class`."""
        options = _label_as_class(options)
        return self._call(
            "automl_explain", model_table=model, input=_json(row), options=_options(options)
        )

    def predict_risk(self, model: str, row: Input, within: float, **options: Any) -> float | None:
        """Return the chance that a row has its event within that time."""
        given = {"input": _json(row), "within": within, "options": _options(options)}
        risk: float | None = self._call("automl_predict_risk", model_table=model, **given)[0][0]
        return risk

    def predict_interval(
        self, model: str, row: Input, level: float | None = None, **options: Any
    ) -> Interval:
        given = {"input": _json(row), "level": level, "options": _options(options)}
        return Interval(*self._call("automl_predict_interval", model_table=model, **given)[0])

    def feature_importance(
        self, model: str, source: Source | None = None, **options: Any
    ) -> Rows[Any]:
        """Rows of `feature`, `importance` and `spread`. Without a `source`, the fit's own."""
        tables = {"model_table": model, "source_table": source}
        return self._call("automl_feature_importance", **tables, options=_options(options))

    def curve(self, model: str, source: Source, **options: Any) -> Rows[Any]:
        """Return the rows of `automl_curve`. `label` stands for the option `class`."""
        options = _label_as_class(options)
        tables = {"model_table": model, "source_table": source}
        return self._call("automl_curve", **tables, options=_options(options))

    def features(self, model: str, **options: Any) -> Rows[Any]:
        """Rows of `feature`, `description` and `sql`."""
        return self._call("automl_features", model_table=model, options=_options(options))

    def drift(self, model: str, source: Source, **options: Any) -> Rows[Any]:
        """Rows of `feature`, `distance`, `drifted` and `detail`."""
        tables = {"model_table": model, "source_table": source}
        return self._call("automl_drift", **tables, options=_options(options))

    def publish(
        self, model: str, as_table: str, mst_key: int | None = None, force: bool = False
    ) -> None:
        """Publish it. Without `force`, a model that would break the table's readers is refused."""
        tables = {"model_table": model, "as_table": as_table}
        self._call("automl_publish", **tables, mst_key=mst_key, force=force or None)

    def promote(
        self,
        model: str,
        as_table: str,
        test_table: Source,
        metric: str | None = None,
        min_gain: float | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Promotion:
        """Publish the model if it scores better on `test_table` than the one that is published."""
        tables = {"model_table": model, "as_table": as_table, "test_table": test_table}
        terms = {"metric": metric, "min_gain": min_gain, "options": options}
        rows = self._call("automl_promote", **tables, **terms)
        return Promotion(*rows[0])

    def rollback(self, as_table: str) -> None:
        """Restore the model that a serving table held before."""
        self._call("automl_rollback", as_table=as_table)

    def models(self) -> Rows[Any]:
        """Return the rows of `automl_models`."""
        with self._session() as db:
            return db.view("automl_models")

    def compile(self, model: str, function: str, source: str, **options: Any) -> Compiled:
        """Create SQL functions that need no extension. `label` stands for the option `class`."""
        options = _label_as_class(options)
        names = {"model_table": model, "function_name": function, "source_table": source}
        return Compiled(*self._call("automl_compile", **names, options=_options(options))[0])

    def export(
        self,
        model: str,
        format: Literal["onnx", "safetensors", "sql"] = "onnx",
        mst_key: int | None = None,
        **options: Any,
    ) -> bytes:
        """Return a model's file. Only `sql` takes options, as `compile` does."""
        options = _label_as_class(options)
        given = {"format": format, "mst_key": mst_key, "options": _options(options)}
        rows = self._call("automl_export", model_table=model, **given)
        return bytes(rows[0][0])

    def load(self, model: str, mst_key: int | None = None) -> Predictor:
        """Return the model as a `torch.nn.Module`, with its preprocessing. This imports torch."""
        from pg_automl.training.predictor import Predictor

        return Predictor.load(self.export(model, "safetensors", mst_key))

    def report(self, model: str, table: Source | None = None) -> Report:
        """Return an HTML page about a search. `table` has the rows to set predictions against."""
        with self._session(quiet=True) as db, db.uploaded({"source_table": table}) as given:
            return Report(page.write(db, model, given["source_table"]))

    def drop(self, model: str, keep_model: bool = False) -> None:
        self._call("automl_drop", model_table=model, keep_model=keep_model)

    def _call(self, routine: str, verb: str = "SELECT * FROM", /, **arguments: Any) -> Rows[Any]:
        with self._session() as db:
            return db.call(routine, arguments, verb)

    def _returned(
        self, routine: str, model: str, source: Source, options: Mapping[str, Any]
    ) -> Rows[Any]:
        with self._session() as db, db.uploaded({**options, "source_table": source}) as given:
            tables = {"model_table": model, "source_table": given.pop("source_table")}
            rows = db.call(routine, tables | {"options": _options(given)})
        return _labelled(rows, routine, source)

    def _applied(self, routine: str, model: str, source: Source, more: dict[str, Any]) -> Rows[Any]:
        with self._session() as db, db.rolled_back():
            table = db.apply(routine, model, source, more)
            names = db.columns(table)
            order = ", ".join(map(str, range(1, min(len(names), _ORDERED_COLUMNS) + 1)))
            if is_frame(source) and routine not in _FORECASTING:
                order = "ctid"  # they were written as they were read
            return _labelled(db.query(f"SELECT * FROM {table} ORDER BY {order}"), routine, source)

    @contextlib.contextmanager
    def _session(
        self, watched: str | None = None, quiet: bool = False
    ) -> Iterator[ClientConnection]:
        """The server's notices are printed and logged, and its warnings become Python's.

        The fit of the model table `watched` gets a progress bar.
        """
        console = Console(stderr=True)
        printing = self._notices and not quiet and not log.isEnabledFor(logging.INFO)
        cautions = []

        def hear(notice: Notice) -> None:
            log.info("%s", notice.text)
            if notice.warning:
                cautions.append(notice.text)
            elif printing:  # a notebook shows standard error in red
                file = sys.stdout if console.is_jupyter else sys.stderr
                print(printable(notice.text), file=file, flush=True)

        with contextlib.ExitStack() as stack:
            db = stack.enter_context(database.session(self.engine, self._service))
            stack.enter_context(db.hearing(hear))
            if watched and console.is_jupyter:
                show = stack.enter_context(notebook.progress_bar())
                stack.enter_context(terminal.following(db, watched, show))
            elif watched and console.is_terminal:
                stack.enter_context(terminal.progress_bar(db, watched, console))
            yield db
        for caution in cautions:  # not from the handler, where psycopg would swallow an error
            warnings.warn(caution, stacklevel=4)


def _labelled(rows: Rows[Any], routine: str, source: Source) -> Rows[Any]:
    """Keep a pandas index for `to_pandas`, so that assigning a column matches the right rows."""
    if is_pandas(source) and routine not in _FORECASTING and len(rows) == len(source):
        rows.labels = source.index
    return rows


def _listed(columns: Columns | None) -> str | None:
    return columns if isinstance(columns, str | None) else ", ".join(map(quote, columns))


def _grid(grid: Grid | None) -> str | None:
    return grid if isinstance(grid, str | None) else json.dumps(dict(grid))


def _label_as_class(options: Mapping[str, Any]) -> dict[str, Any]:
    """Rename `label` to SQL's `class`, which Python does not allow as a keyword."""
    renamed = dict(options)
    renamed["class"] = renamed.pop("label", renamed.get("class"))
    return renamed


def _options(options: Mapping[str, Any]) -> str:
    return _json({name: value for name, value in options.items() if value is not None})


def _json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)
