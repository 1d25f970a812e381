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

from pg_automl.client.outside import calls
from pg_automl.client.outside.service import ServiceProcess
from pg_automl.common.errors import AutomlError, InvalidParameter, NotSupported, Unavailable, shown
from pg_automl.common.layout import Notice
from pg_automl.common.routines import VIEWS, routine_for
from pg_automl.common.routines.declaration import recordset, unnested
from pg_automl.database.interface import STABLE_TEXT

if TYPE_CHECKING:
    import pandas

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


class Rows(list[T]):
    """A list of named tuples."""

    def __init__(self, columns: Iterable[str], rows: Iterable[T]) -> None:
        super().__init__(rows)
        self.columns = tuple(columns)

    def to_pandas(self) -> pandas.DataFrame:
        try:
            import pandas
        except ImportError:
            raise NotSupported("a DataFrame needs pandas", "Run: pip install pandas") from None
        rows: list[Any] = self
        return pandas.DataFrame(map(tuple, rows), columns=list(self.columns))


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
        with self._setting({**STABLE_TEXT, "DateStyle": "ISO"}):
            return self._execute(sql, values)

    @contextlib.contextmanager
    def _setting(self, settings: Mapping[str, str]) -> Iterator[None]:
        """Set them for one transaction, since a pooler would hand a session's to other clients."""
        idle = self.driver.info.transaction_status == TransactionStatus.IDLE
        commands = [f"SET LOCAL {name} = '{value}'" for name, value in settings.items()]
        if idle:
            commands.insert(0, "BEGIN")
        try:
            self._execute("; ".join(commands), {})
            yield
        except BaseException:
            if idle:
                self._roll_back()
            raise
        if idle:
            self._execute("COMMIT", {})

    def _roll_back(self) -> None:
        if not self._connection.invalidated:
            with contextlib.suppress(AutomlError):  # a lost connection has rolled back
                self._execute("ROLLBACK", {})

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
        given = {name: value for name, value in arguments.items() if value is not None}
        if self.schema is None:
            return self._call_outside(routine, given, verb)
        named = ", ".join(f"{identifier(name)} => :a{index}" for index, name in enumerate(given))
        values = {f"a{index}": value for index, value in enumerate(given.values())}
        statement = f"{verb} {identifier(self.schema, routine)}({named})"
        if verb == "CALL":  # a procedure commits, and so cannot be inside a transaction
            return self._execute(statement, values)
        with self._setting(STABLE_TEXT):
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

    @contextlib.contextmanager
    def rolled_back(self) -> Iterator[None]:
        """Open a transaction for temporary tables. Outside one, a pooler may switch backends."""
        self._execute("BEGIN", {})
        try:
            yield
        finally:
            self._roll_back()

    def apply(self, routine: str, model: str, source: str, arguments: Mapping[str, Any]) -> str:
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
