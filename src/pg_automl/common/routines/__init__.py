"""The extension's routines and views, each declared once.

The SQL that creates them, the gateway's handlers, the calls from outside a server and the options
of the commands all come from these declarations.
"""

from __future__ import annotations

from collections.abc import Collection

from pg_automl.common.errors import InvalidParameter, choose
from pg_automl.common.routines import applying, madlib, managing, searching
from pg_automl.common.routines.declaration import Routine

VIEWS = {view.name: view for view in managing.VIEWS}
ROUTINES = (
    *searching.ROUTINES,
    *applying.ROUTINES,
    *managing.ROUTINES,
    *(view.routine for view in VIEWS.values()),
    *madlib.ROUTINES,
)
HANDLERS = {routine.name: routine.handler for routine in ROUTINES if routine.handler}
"""The forms of one name share a handler."""


def forms_of(name: str) -> list[Routine]:
    return [routine for routine in ROUTINES if routine.name == name]


def routine_for(name: str, given: Collection[str]) -> Routine:
    """Return the form that takes the arguments of these names."""
    forms = forms_of(name)
    for key in given:
        choose(f"argument of {name}", key, (a.name for form in forms for a in form.arguments))
    for form in forms:
        required = {argument.name for argument in form.arguments if argument.default is None}
        if required <= {*given} <= {argument.name for argument in form.arguments}:
            return form
    needed = ", ".join(a.name for a in forms[-1].arguments if a.default is None)
    raise InvalidParameter(f"{name} needs {needed}, and was given {', '.join(given) or 'nothing'}")
