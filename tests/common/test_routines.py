"""The declarations are what PostgreSQL has, and what the handlers take."""

import inspect

from pg_automl.backend.gateway import handler_of
from pg_automl.common.routines import HANDLERS, ROUTINES, forms_of
from tests.support.sql import rows, value

FORMS = """
SELECT coalesce(proargnames[:pronargs], '{}') AS names, pronargdefaults AS defaults,
       ARRAY(SELECT unnest(proargtypes)::regtype::text) AS types, proretset AS many
FROM pg_proc WHERE proname = %s
"""


def test_every_routine_is_created_as_declared(db):
    def as_in_catalog(form):
        return (
            [argument.name for argument in form.arguments],
            sum(argument.default is not None for argument in form.arguments),
            [value(db, "SELECT %s::regtype::text", argument.type) for argument in form.arguments],
            bool(form.columns),
        )

    for name in {routine.name for routine in ROUTINES}:
        ours = sorted(map(as_in_catalog, forms_of(name)))
        assert ours == sorted(map(tuple, rows(db, FORMS, name))), name


def test_a_handler_takes_the_arguments_of_each_of_its_forms():
    for name, handler in HANDLERS.items():
        for form in forms_of(name):
            assert form.handler == handler
            assert {a.name for a in form.arguments if a.unused} <= {"use_caching"}
            names = [
                "blob" if a.type == "bytea" else a.name for a in form.arguments if not a.unused
            ]
            inspect.signature(handler_of(name)).bind("db", **dict.fromkeys(names))
