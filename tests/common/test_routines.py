"""What is read from the SQL scripts is what PostgreSQL makes of them."""

from pg_automl.backend.gateway import ENTRIES
from pg_automl.common.routines import declared
from tests.support.sql import rows, value

FORMS = """
SELECT coalesce(proargnames[:pronargs], '{}') AS names, pronargdefaults AS defaults,
       ARRAY(SELECT unnest(proargtypes)::regtype::text) AS types, proretset AS many
FROM pg_proc WHERE proname = %s
"""


def test_every_handlers_routine_is_read_as_postgresql_reads_it(db):
    def as_in_catalog(form):
        return (
            [argument.name for argument in form.arguments],
            sum(argument.default is not None for argument in form.arguments),
            [value(db, "SELECT %s::regtype::text", argument.type) for argument in form.arguments],
            form.returns.startswith("TABLE"),
        )

    for name in ENTRIES:
        ours = sorted(map(as_in_catalog, declared()[name]))
        assert ours == sorted(map(tuple, rows(db, FORMS, name))), name


def test_a_handler_gets_every_argument_that_has_an_effect():
    for name, handler in ENTRIES.items():
        if handler.startswith("database.") and ".jobs." not in handler:  # those need the extension
            for form in declared()[name]:
                assert {*form.passed} == {a.name for a in form.arguments} - {"use_caching"}, name
