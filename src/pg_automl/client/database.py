"""The client's way to its database. Values are bound and names quoted here."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
import sqlalchemy as sa

from pg_automl.common.errors import (
    AutomlError,
    InvalidParameter,
    NotSupported,
    Unavailable,
    UndefinedObject,
    shown,
)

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
    """A dotted name for the text of a statement, where a colon would begin a parameter."""
    return ".".join(map(quote, parts)).replace(":", r"\:")


class ClientConnection:
    """One connection in autocommit, which `automl_run` needs."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection.execution_options(isolation_level="AUTOCOMMIT")
        self.driver: Any = connection.connection.driver_connection

    def query(self, sql: str, /, **values: Any) -> Rows[Any]:
        with _translated():
            result = self._connection.execute(sa.text(sql), values)
        return Rows(result.keys(), result) if result.returns_rows else Rows((), ())

    @functools.cached_property
    def schema(self) -> str:
        if found := self.query(_SCHEMA):
            return str(found[0][0])
        raise UndefinedObject(
            f"database {shown(self.driver.info.dbname)} does not have the pg_automl extension",
            "Add it with `pg-automl install --dsn ...`, or connect to another database.",
        )

    def call(
        self, routine: str, arguments: Mapping[str, Any], verb: str = "SELECT * FROM"
    ) -> Rows[Any]:
        """Run one of the extension's routines. An argument of None is left to its default."""
        given = {name: value for name, value in arguments.items() if value is not None}
        named = ", ".join(f"{identifier(name)} => :a{index}" for index, name in enumerate(given))
        values = {f"a{index}": value for index, value in enumerate(given.values())}
        return self.query(f"{verb} {identifier(self.schema, routine)}({named})", **values)

    @contextlib.contextmanager
    def rolled_back(self) -> Iterator[None]:
        """A transaction for temporary tables. Outside one, a pooler may switch backends."""
        self.query("BEGIN")
        try:
            yield
        finally:
            if not self._connection.invalidated:
                with contextlib.suppress(AutomlError):  # a lost connection has rolled back
                    self.query("ROLLBACK")

    def apply(self, routine: str, model: str, source: str, arguments: Mapping[str, Any]) -> str:
        """Have `automl_predict` or `automl_embed` write a temporary table, and return its name."""
        table = f"pg_temp.automl_{uuid.uuid4().hex}"
        tables = {"model_table": model, "source_table": source, "output_table": table}
        self.call(routine, {**arguments, **tables})
        return table

    def locate(self, table: str) -> tuple[str, str] | None:
        """The schema and the name of a table, found as SQL would find it."""
        return next(((schema, name) for schema, name in self.query(_LOCATE, name=table)), None)

    @contextlib.contextmanager
    def with_our_options(self) -> Iterator[None]:
        """For a connection from the caller's own engine, which gets it back as it was."""
        driver, change = self.driver, "SELECT pg_catalog.set_config('client_encoding', :to, false)"
        threshold, driver.prepare_threshold = driver.prepare_threshold, None
        encoding = driver.info.parameter_status("client_encoding")
        try:
            if encoding != "UTF8":
                self.query(change, to="UTF8")
            yield
        finally:
            if encoding != "UTF8" and not self._connection.invalidated:
                self.query(change, to=encoding)
            driver.prepare_threshold = threshold

    @contextlib.contextmanager
    def hearing(self, listener: Callable[[psycopg.errors.Diagnostic], None]) -> Iterator[None]:
        self.driver.add_notice_handler(listener)
        try:
            yield
        finally:
            self.driver.remove_notice_handler(listener)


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
def session(engine: sa.Engine) -> Iterator[ClientConnection]:
    with _translated():
        connection = engine.connect()
    with connection:
        db = ClientConnection(connection)
        with db.with_our_options():
            yield db


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    """The server's error with its own words, and without the statement that SQLAlchemy adds."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        cause: Any = error.orig
        if cause.sqlstate is None:
            kind = Unavailable if isinstance(cause, psycopg.OperationalError) else InvalidParameter
            raise kind(str(cause).strip()) from None
        found = cause.diag
        fields = {"message": found.message_primary, "hint": found.message_hint}
        ours = AutomlError.from_json(
            fields | {"sqlstate": cause.sqlstate, "detail": found.message_detail}
        )
        for note in filter(None, (ours.detail, ours.hint)):
            ours.add_note(note)
        raise ours from None
