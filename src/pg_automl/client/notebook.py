"""What the client shows in a notebook. Users' text is escaped here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import Any

from pg_automl.client.wording import brief
from pg_automl.common.errors import counted

_SHOWN_ROWS = 40
"""These hold the measures of an evaluation, and fit a screen or two."""
_SHOWN_CHARACTERS = 120
"""An embedding or a long text would crowd out the other columns."""


class Report(str):
    """The text of an HTML page, which a notebook shows as that page."""

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles from the notebook's.
        style = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{escape(self)}"></iframe>'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"<a report of {len(self):,} characters of HTML>")


def table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Return the first rows as HTML."""
    head = "".join(f"<th>{escape(name)}</th>" for name in columns)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows[:_SHOWN_ROWS])
    note = ""
    if len(rows) > _SHOWN_ROWS:
        note = f"<p>The first {_SHOWN_ROWS} of {counted(len(rows), 'row')}.</p>"
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{note}"


def _cell(value: Any) -> str:
    text = brief(value) if isinstance(value, float | None) else str(value)
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "…"
    return f"<td>{escape(text)}</td>"


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float | None, str], None]]:
    """Yield what updates it, given the share that is done and a status. It needs no widgets."""
    from IPython.display import display  # a notebook has it

    def bar(share: float | None, status: str) -> dict[str, str]:
        value = "" if share is None else f' value="{share:.3f}"'
        return {"text/html": f"<progress{value}></progress> {escape(status)}", "text/plain": status}

    handle = display(bar(None, "starting"), raw=True, display_id=True)
    try:
        yield lambda share, status: handle.update(bar(share, status), raw=True)
    finally:
        handle.update({"text/html": "", "text/plain": ""}, raw=True)
