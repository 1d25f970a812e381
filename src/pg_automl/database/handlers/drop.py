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
        if keep_model:
            _drop_search_state(db, model)
            return
        tables = fits.tables_of(db, model)
        waiting = replacing.successor(db, model)
        if waiting:
            fits.hold(db, waiting)
            tables += fits.tables_of(db, waiting)
        earlier = history.table_of(db, model) if model.has("published_at") else None
        if earlier:
            tables.append(earlier)
        fits.drop(db, tables)


def _drop_search_state(db: Database, model: Relation) -> None:
    state = [model.table.sibling(suffix) for suffix in fits.SEARCH_STATE]
    tables = [table for table in fits.tables_of(db, model) if table in state]
    if not tables:
        return
    fits.drop(db, tables)
    fits.migrate(db, model)
    # Or a later table of such a name would pass for the fit's.
    db.query(_FORGET_STATE.format(model.table.sibling("_summary")), list(fits.SEARCH_STATE))
