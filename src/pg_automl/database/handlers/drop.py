"""`automl_drop`: the tables that a fit made, and no others."""

from __future__ import annotations

from pg_automl.common.errors import WrongType
from pg_automl.database.interface import Database
from pg_automl.database.lifecycle import fits, history, replacing
from pg_automl.database.relation import Relation

_FORGET_STATE = """
UPDATE {} SET bookkeeping =
    pg_catalog.jsonb_set(bookkeeping, ARRAY['suffixes'], (bookkeeping -> 'suffixes') - $1)
"""


def automl_drop(db: Database, model_table: str | None, keep_model: bool | None) -> None:
    model = Relation.named(db, model_table)
    if not model.has("model_weights", "model_arch") or model.has("model_id"):
        raise WrongType(f'"{model.table.name}" is not the model table of a fit')
    with fits.exclusively(db, model):
        tables = fits.tables_of(db, model)
        if keep_model:
            tables = [t for t in tables if t in map(model.table.sibling, fits.SEARCH_STATE)]
        elif waiting := replacing.successor(db, model):
            fits.hold(db, waiting)
            tables += fits.tables_of(db, waiting)
        elif earlier := model.has("published_at") and history.table_of(db, model):
            tables.append(earlier)
        fits.drop(db, tables)
        if tables and keep_model:  # or a later table of such a name would pass for the fit's
            summary = model.table.sibling("_summary")
            fits.migrate(db, model)
            db.query(_FORGET_STATE.format(summary), list(fits.SEARCH_STATE))
