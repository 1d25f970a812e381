"""The client's way to its database. Values are bound and names quoted here."""

from __future__ import annotations

import contextlib
import functools
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
import sqlalchemy as sa
from psycopg.pq import TransactionStatus

from pg_automl.client import notebook
from pg_automl.client.outside import calls
from pg_automl.client.outside.service import ServiceProcess
from pg_automl.common.errors import AutomlError, InvalidParameter, NotSupported, Unavailable, shown
from pg_automl.common.layout import Notice
from pg_automl.common.routines import VIEWS, routine_for
from pg_automl.common.routines.declaration import recordset, unnested
from pg_automl.common.values import is_frame
from pg_automl.database.interface import STABLE_TEXT

if TYPE_CHECKING:
    import pandas
    import polars

T = TypeVar("T")
_OPTIONS: dict[str, Any] = {
    "client_encoding": "UTF8",  # psycopg reads JSON as that, and SQL_ASCII's text as bytes
    "prepare_threshold": None,  # behind a pooler, the next backend lacks a prepared statement
}
_SCHEMA = """
SELECT n.nspname FROM pg_catalog.pg_extension e
JOIN pg_catalog.pg_namespace n ON n.oid = e.extnamespace WHERE e.extname = 'pg_automl'
"""
_ROWS = "CAST(:rows AS pg_catalog.jsonb)"
_CHUNKS = f"""
pg_catalog.jsonb_array_elements({_ROWS}) listed,
LATERAL (SELECT ARRAY(SELECT pg_catalog.jsonb_array_elements_text(listed)) OFFSET 0) chunk(texts)
"""
_SET_ENCODING = "SELECT pg_catalog.set_config('client_encoding', :to, false)"
_LOCATE = """
SELECT n.nspname, c.relname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = pg_catalog.to_regclass(:name)
"""
FRAME_TABLES = {
    "source_table": "data frame",
    "validation_table": "validation frame",
    "signal_table": "signal frame",
    "future_table": "future frame",
    "test_table": "test frame",
}
"""The arguments that take a frame, each with the name that messages then have for its table."""
_COLUMN_ARGUMENTS = ("target", "features", "exclude", "_col", "_key", "_order", "_channels", "_by")
"""How the names of arguments that take columns end."""


class Rows(list[T]):
    """A list of named tuples."""

    def __init__(self, columns: Iterable[str], rows: Iterable[T]) -> None:
        super().__init__(rows)
        self.columns = tuple(columns)
        self.labels: Any = None
        """The index of the pandas frame that they are about, row for row."""

    def _repr_html_(self) -> str:
        rows: list[Any] = self
        return notebook.table(self.columns, rows)

    def to_polars(self) -> polars.DataFrame:
        try:
            import polars
        except ImportError:
            raise NotSupported("this needs Polars", "Run: pip install polars") from None
        rows: list[Any] = self
        values = list(map(tuple, rows))
        return polars.DataFrame(values, self.columns, orient="row", infer_schema_length=None)

    def to_pandas(self) -> pandas.DataFrame:
        try:
            import pandas
        except ImportError:
            raise NotSupported("a DataFrame needs pandas", "Run: pip install pandas") from None
        rows: list[Any] = self
        return pandas.DataFrame(map(tuple, rows), self.labels, list(self.columns))


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def identifier(*parts: str) -> str:
    """Return a dotted name for the text of a statement, where a colon would begin a parameter."""
    return ".".join(map(quote, parts)).replace(":", r"\:")


def temporary_name() -> str:
    return f"pg_temp.automl_{uuid.uuid4().hex}"


class ClientConnection:
    """One connection in autocommit, which `automl_run` needs."""

    def __init__(self, connection: sa.Connection, service: ServiceProcess) -> None:
        self._connection = connection
        self._service = service
        self._listeners: list[Callable[[Notice], None]] = []
        self._take()

    def _take(self) -> None:
        """The connection may be from the caller's own engine, which gets it back as it was."""
        self._connection.execution_options(isolation_level="AUTOCOMMIT")
        driver: Any = self._connection.connection.driver_connection
        self.driver = driver
        self.driver.add_notice_handler(self._hear)
        self._threshold = self.driver.prepare_threshold
        self.driver.prepare_threshold = None
        self._encoding = self.driver.info.parameter_status("client_encoding")
        if self._encoding != "UTF8":
            self._execute(_SET_ENCODING, {"to": "UTF8"})

    def close(self) -> None:
        with self._connection:
            if self._connection.invalidated or self.driver.closed:
                self._discard()
                return
            self.driver.remove_notice_handler(self._hear)
            if self._encoding != "UTF8":
                self._execute(_SET_ENCODING, {"to": self._encoding})
            self.driver.prepare_threshold = self._threshold

    def another(self) -> contextlib.AbstractContextManager[ClientConnection]:
        return session(self._connection.engine, self._service)

    def reconnect(self) -> None:
        self._discard()
        with _translated():
            self._connection = self._connection.engine.connect()
            self._take()

    def _discard(self) -> None:
        if not self._connection.closed:
            self._connection.invalidate()
            self._connection.close()

    def query(self, sql: str, /, **values: Any) -> Rows[Any]:
        """Read its rows in the only styles that psycopg can parse, whatever the session's are."""
        with self._transaction({**STABLE_TEXT, "DateStyle": "ISO"}):
            return self._execute(sql, values)

    @contextlib.contextmanager
    def _transaction(
        self, settings: Mapping[str, str] | None = None, keep: bool = True
    ) -> Iterator[None]:
        """Inside another, it is a savepoint.

        `settings` last only as long, since a pooler would hand a session's to other clients.
        """
        if self._idle:
            begin, end, undo = "BEGIN", "COMMIT", "ROLLBACK"
        else:
            begin, end, undo = "SAVEPOINT own", "RELEASE own", "ROLLBACK TO own; RELEASE own"
        commands = [f"SET LOCAL {name} = '{value}'" for name, value in (settings or {}).items()]
        try:
            self._execute("; ".join([begin, *commands]), {})
            yield
        except BaseException:
            self._undo(undo)
            raise
        if not keep:
            self._undo(undo)
        elif not self._idle:  # a fit that had to connect again has committed by itself
            self._execute(end, {})

    @property
    def _idle(self) -> bool:
        return bool(self.driver.info.transaction_status == TransactionStatus.IDLE)

    def _undo(self, command: str) -> None:
        if not self._connection.invalidated:
            with contextlib.suppress(AutomlError):  # a lost connection has rolled back
                self._execute(command, {})

    def _execute(self, sql: str, values: Mapping[str, Any]) -> Rows[Any]:
        with _translated():
            result = self._connection.execute(sa.text(sql), values)
        return Rows(result.keys(), result) if result.returns_rows else Rows((), ())

    @functools.cached_property
    def schema(self) -> str | None:
        """Return the extension's schema, or None where the client is to do the work itself."""
        found = [] if self._service.chosen else self.query(_SCHEMA)
        return str(found[0][0]) if found else None

    def call(
        self, routine: str, arguments: Mapping[str, Any], verb: str = "SELECT * FROM"
    ) -> Rows[Any]:
        """Run one of the extension's routines. An argument of None is left to its default."""
        with self.uploaded(arguments) as named:
            given = {name: value for name, value in named.items() if value is not None}
            return self._call(routine, given, verb)

    @contextlib.contextmanager
    def uploaded(self, arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the arguments with a temporary table in the place of each frame."""
        given = dict(arguments)
        frames = [name for name in FRAME_TABLES if not isinstance(given.get(name), str | None)]
        if not frames:
            yield given
            return
        from pg_automl.client.uploading import upload  # Arrow takes a while to import

        with self._transaction():
            columns: list[str] = []
            for name in frames:
                if not is_frame(given[name]):
                    raise InvalidParameter(
                        f"{name} must be a table's name or a data frame,"
                        f" not {type(given[name]).__name__}"
                    )
                with _translated():
                    columns += upload(self.driver, FRAME_TABLES[name], given[name])
                given[name] = f"pg_temp.{quote(FRAME_TABLES[name])}"
            # SQL would fold "Churn" to lower case, which nobody expects of a frame's column.
            for name, value in given.items():
                if name.endswith(_COLUMN_ARGUMENTS) and value in columns:
                    given[name] = quote(value)
            yield given

    def _call(self, routine: str, given: dict[str, Any], verb: str) -> Rows[Any]:
        if self.schema is None:
            return self._call_outside(routine, given, verb)
        named = ", ".join(f"{identifier(name)} => :a{index}" for index, name in enumerate(given))
        values = {f"a{index}": value for index, value in enumerate(given.values())}
        statement = f"{verb} {identifier(self.schema, routine)}({named})"
        if verb == "CALL":  # a procedure commits, and so cannot be inside a transaction
            return self._execute(statement, values)
        with self._transaction(STABLE_TEXT):
            return self._execute(statement, values)

    def view(self, name: str) -> Rows[Any]:
        """Return the rows of one of the extension's views."""
        if self.schema is not None:
            return self.query(f"SELECT * FROM {identifier(self.schema, name)}")
        view = VIEWS[name]
        rows = self.call(view.routine.name, {})[0][0]
        return self.query(view.query(_ROWS), rows=json.dumps(rows))

    def _call_outside(self, name: str, given: dict[str, Any], verb: str) -> Rows[Any]:
        """The server types the result, so the rows are those that the routine would give."""
        with _translated():
            calls.refuse_jobs(name, given)
            routine = routine_for(name, given)
            result = calls.call(self, self._service, routine, given)
        if not routine.columns:
            return Rows([name], [(result,)])
        if routine.chunked:
            rows = unnested("chunk.texts", routine.columns)
            return self.query(f"SELECT r.* FROM {_CHUNKS}, {rows}", rows=json.dumps(result))
        return self.query(f"{verb} {recordset(_ROWS, routine.columns)}", rows=json.dumps(result))

    def rolled_back(self) -> contextlib.AbstractContextManager[None]:
        """Open a transaction for temporary tables. Outside one, a pooler may switch backends."""
        return self._transaction(keep=False)

    def apply(self, routine: str, model: str, source: Any, arguments: Mapping[str, Any]) -> str:
        """Have `automl_predict` or `automl_embed` write a temporary table, and return its name."""
        table = temporary_name()
        tables = {"model_table": model, "source_table": source, "output_table": table}
        self.call(routine, {**arguments, **tables})
        return table

    def columns(self, table: str) -> list[str]:
        """`table` is SQL."""
        return list(self.query(f"TABLE {table} LIMIT 0").columns)

    def locate(self, table: str) -> tuple[str, str] | None:
        """Return the schema and the name of a table, found as SQL would find it."""
        return next(((schema, name) for schema, name in self.query(_LOCATE, name=table)), None)

    @contextlib.contextmanager
    def hearing(self, listener: Callable[[Notice], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def tell(self, notice: Notice) -> None:
        for listener in self._listeners:
            listener(notice)

    def _hear(self, found: psycopg.errors.Diagnostic) -> None:
        self.tell(Notice(str(found.message_primary), found.severity_nonlocalized == "WARNING"))


def engine_for(database: sa.Engine | sa.URL | str) -> sa.Engine:
    """A string is SQLAlchemy's URL where it names a driver, and else libpq's, in either form."""
    if isinstance(database, str) and not database.startswith("postgresql+"):
        connect = functools.partial(psycopg.connect, database, **_OPTIONS)
        return sa.create_engine("postgresql+psycopg://", creator=connect, pool_pre_ping=True)
    engine = database
    if not isinstance(engine, sa.Engine):
        engine = sa.create_engine(engine, connect_args=_OPTIONS)
    if engine.driver != "psycopg":
        raise InvalidParameter(
            f"the client needs the psycopg driver, not {shown(engine.driver)}",
            "Begin the URL with postgresql+psycopg://.",
        )
    return engine


@contextlib.contextmanager
def session(engine: sa.Engine, service: ServiceProcess) -> Iterator[ClientConnection]:
    """`service` does the work that the database cannot."""
    with _translated():
        connection = engine.connect()
    with connection, contextlib.closing(ClientConnection(connection, service)) as db:
        yield db


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    """Return the server's error with its own words, and without the statement that SQLAlchemy
    adds."""
    try:
        yield
    except (sa.exc.DBAPIError, psycopg.Error) as error:
        cause: Any = getattr(error, "orig", error)
        if cause.sqlstate is None:
            kind = Unavailable if isinstance(cause, psycopg.OperationalError) else InvalidParameter
            raise kind(str(cause).strip()) from None
        found = cause.diag
        fields = {"message": found.message_primary, "hint": found.message_hint}
        ours = AutomlError.from_json(
            fields | {"sqlstate": cause.sqlstate, "detail": found.message_detail}
        )
        raise _with_notes(ours) from None
    except AutomlError as error:
        _with_notes(error)
        raise


def _with_notes(error: AutomlError) -> AutomlError:
    """Add the detail and the hint as notes, so that a traceback shows them."""
    error.__notes__ = [note for note in (error.detail, error.hint) if note]
    return error
