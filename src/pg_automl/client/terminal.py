"""A search in the terminal: a progress bar for a fit of one's own, and `pg-automl watch`."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import sqlalchemy as sa
from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from pg_automl.client import search
from pg_automl.client.database import ClientConnection
from pg_automl.client.search import LeaderboardRow, Progress, Search
from pg_automl.client.wording import brief, duration, printable, varying
from pg_automl.common.errors import AutomlError, NotPermitted, WrongState
from pg_automl.database.lifecycle.fits import used_its_time

_POLL_SECONDS = 0.5
"""A fit reports its progress about this often."""
_UNDER_WAY = ("packing", "running", "stopping")


@contextlib.contextmanager
def progress_bar(db: ClientConnection, model: str, console: Console) -> Iterator[None]:
    """Show the fit of `model` while the caller waits for it."""
    with (
        Live(Text("starting"), console=console, transient=True, refresh_per_second=4) as live,
        following(db, model, lambda share, status: live.update(_bar(share, status))),
    ):
        yield


@contextlib.contextmanager
def following(
    first: ClientConnection, model: str, show: Callable[[float | None, str], object]
) -> Iterator[None]:
    """Follow a fit from a second connection. `show` gets the share that is done, and a status."""
    over = threading.Event()
    showing = threading.Lock()

    def follow() -> None:
        # A bar is not worth failing a fit for, as when the pool has no connection to spare.
        while not over.wait(_POLL_SECONDS):
            with contextlib.suppress(AutomlError, sa.exc.SQLAlchemyError), first.another() as db:
                while not over.is_set():
                    fit = _progress_of(db, model)
                    with showing:
                        if fit and not over.is_set():
                            show(_share_done(fit), _status(fit))
                    over.wait(_POLL_SECONDS)

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        with showing:  # or a late update would bring the bar back
            over.set()


def watch(db: ClientConnection, model: str, console: Console, top: int, once: bool) -> None:
    """Show the search until nobody is running it. Into a file, write each change as a line."""
    with Live(console=console, auto_refresh=False) as live:
        fit: Progress | None = None
        said = None
        while True:
            earlier = fit
            fit = _progress_of(db, model)
            if earlier and not fit:
                _await_commit(db, model, earlier.pid)
            ending = once or fit is None or fit.state not in (*_UNDER_WAY, "queued")
            if console.is_terminal or ending:
                live.update(_screen(db, model, fit, top), refresh=True)
            elif fit and said != (fit.state, fit.diagonal, fit.standing):
                said = (fit.state, fit.diagonal, fit.standing)
                console.print(Text(_status(fit)))
            if ending:
                return
            time.sleep(_POLL_SECONDS)


def _await_commit(db: ClientConnection, model: str, pid: int | None) -> None:
    """A fit leaves the service's list before its transaction ends."""
    writing = (
        "SELECT 1 FROM pg_catalog.pg_stat_activity WHERE pid = :pid AND backend_xid IS NOT NULL"
    )
    while db.query(writing, pid=pid) and not db.locate(model):
        time.sleep(_POLL_SECONDS)
    if not db.locate(model):
        raise WrongState(f"the fit of '{model}' failed or was rolled back, and left no tables")


def _progress_of(db: ClientConnection, model: str) -> Progress | None:
    """The table may not be committed yet, so names are compared by hand."""
    try:
        fits = search.progress(db)
    except NotPermitted:  # such a role runs no fit, and may still read a search's tables
        return None
    path = db.query("SELECT pg_catalog.current_schemas(false)")[0][0]

    def spellings(name: str) -> set[tuple[str, ...]]:
        parts = db.query("SELECT pg_catalog.parse_ident(:name)", name=name)[0][0]
        return {tuple(parts)} if len(parts) > 1 else {(schema, *parts) for schema in path}

    wanted = spellings(model)
    return next((fit for fit in fits if spellings(fit.model_table) & wanted), None)


def _screen(db: ClientConnection, model: str, fit: Progress | None, top: int) -> RenderableType:
    title = Text(printable(model), "bold")
    status = _bar(_share_done(fit), _status(fit)) if fit else Text()
    if fit and fit.state in _UNDER_WAY and (fit.leaders or not db.locate(model)):
        return Group(title, status, _leaderboard(fit.leaders[:top], fit.objective))
    found = Search(db, model)
    if fit is None:
        status = Text("finished" if used_its_time(found.summary) else brief(found.summary["state"]))
    return Group(title, status, _leaderboard(found.leaderboard(top), found.objective))


def _status(fit: Progress) -> str:
    parts = [fit.state]
    if fit.diagonal:
        total = f" of {fit.diagonals}" if fit.diagonals else ""
        parts.append(f"round {fit.diagonal}{total}")
    if fit.seconds_left:
        parts.append(f"{duration(fit.seconds_left)} left")
    if fit.standing:
        parts.append(fit.standing)
    return printable(", ".join(parts))


def _share_done(fit: Progress) -> float | None:
    """Go by time, since `seconds_left` allows for both the trials that are left and the budget."""
    if fit.seconds and fit.seconds_left is not None:
        return fit.seconds / (fit.seconds + fit.seconds_left)
    total = fit.iterations_total
    return min((fit.iterations_done or 0) / total, 1) if total else None


def _bar(share: float | None, status: str) -> RenderableType:
    line = Table.grid(padding=(0, 1))
    bar = ProgressBar(None if share is None else 1, share or 0, width=24)
    line.add_row(bar, "" if share is None else f"{share:4.0%}", Text(status))
    return line


def _leaderboard(trials: Sequence[LeaderboardRow], objective: str | None) -> RenderableType:
    if not trials:
        return Text("No trial has a score yet.", "dim")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("mst_key", brief(objective), "iterations"):
        table.add_column(Text(heading), justify="right", no_wrap=True)
    table.add_column("status", no_wrap=True)
    table.add_column("parameters")
    names = varying(trial.params for trial in trials)
    for trial in trials:
        shown = [name for name in names if name in trial.params and trial.kind != "ensemble"]
        cells = (
            str(trial.mst_key),
            brief(trial.score),
            str(trial.iterations or ""),
            brief(trial.status if trial.kind == "trial" else trial.kind),
            " ".join(f"{brief(name)}={brief(trial.params[name], 2)}" for name in shown),
        )
        table.add_row(*map(Text, cells), style="bold green" if trial.is_best else None)
    return table
