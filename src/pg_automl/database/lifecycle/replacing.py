"""`replace => true`: a fit writes draft tables, whose rows then take the earlier fit's place.

The swap is a part of the transaction that ends the search, so a reader sees one fit or the other.
"""

from __future__ import annotations

from collections.abc import Sequence

from pg_automl.common.errors import InvalidParameter, NotPermitted, WrongType
from pg_automl.database.dependencies import tables_read
from pg_automl.database.interface import Database, Row, Table, quote
from pg_automl.database.lifecycle import fits, jobs
from pg_automl.database.names import display, locate, require_new, require_short
from pg_automl.database.relation import Relation
from pg_automl.database.tables import refilling
from pg_automl.database.tables.outputs import Outputs

DURABLE = "__new"
PLAIN = "__tmp"
"""What a draft's name ends with. That of a plain fit is never committed."""
_HAS_RIGHTS_OF = "SELECT pg_catalog.pg_has_role($1::pg_catalog.oid, $2::pg_catalog.oid, 'USAGE')"


def outputs_for(
    db: Database, model: Table, selection: Table, suffixes: Sequence[str], durable: bool
) -> Outputs:
    """Where a fit that may replace another is to write."""
    mark = DURABLE if durable else PLAIN
    wanted = _tables(model, selection, suffixes)
    drafts = _tables(model.sibling(mark), selection.sibling(mark), suffixes)
    require_short(db, drafts)  # the first time too, or a nightly job would fail on its second night
    if locate(db, model) is None:
        require_new(db, wanted)
        return Outputs(db, model, selection)
    earlier = _earlier(db, model)
    own = fits.tables_of(db, earlier)
    for table in own:
        refilling.require_alone(db, Relation(db, table))
    jobs.withdraw(db, earlier)
    waiting = successor(db, earlier)
    if waiting:
        fits.hold(db, waiting)
        if durable:
            fits.drop(db, fits.tables_of(db, waiting))
    require_new(db, [*(t for t in wanted if t not in own), *drafts])
    outputs = Outputs(db, model.sibling(mark), selection.sibling(mark))
    outputs.bookkeeping["replaces"] = True
    return outputs


def require_unread(db: Database, outputs: Outputs, sources: list[Table]) -> None:
    """Refuse to replace a fit whose tables the new fit learns from. Packed rows are only a copy."""
    model = final_name(outputs.model, outputs.bookkeeping)
    if model == outputs.model:
        return
    read = tables_read(db, sources) - {model.sibling("_data")}
    for table in fits.tables_of(db, Relation(db, model)):
        if table in read:
            raise InvalidParameter(
                f'the source reads "{table.name}", so the fit "{model.name}" cannot be replaced',
                "Choose another name for the new fit.",
            )


def final_name(table: Table, bookkeeping: Row) -> Table:
    """What the caller knows a search's model table or selection table as."""
    if bookkeeping.get("replaces") and table.name.endswith((DURABLE, PLAIN)):
        return Table(table.schema, table.name[: -len(DURABLE)])
    return table


def successor(db: Database, model: Relation) -> Relation | None:
    """The durable search that is to replace this one."""
    found = locate(db, model.table.sibling(DURABLE))
    draft = Relation(db, found) if found else None
    if draft is None or not db.value(_HAS_RIGHTS_OF, draft.owner, model.owner):
        return None
    return draft if (fits.bookkeeping_of(db, draft.table) or {}).get("replaces") else None


def check(db: Database, outputs: Outputs) -> None:
    """Raise before the training what the swap would raise after it."""
    summary = final_name(outputs.model, outputs.bookkeeping).sibling("_summary")
    if summary != outputs.summary:
        refilling.retyped(db, Relation(db, summary), Relation(db, outputs.summary))


def swap(db: Database, outputs: Outputs) -> None:
    """Put a draft in its place. For any other search this does nothing."""
    bookkeeping = outputs.bookkeeping
    model, selection = (final_name(t, bookkeeping) for t in (outputs.model, outputs.selection))
    if model == outputs.model:
        return
    draft = Relation(db, outputs.model)
    suffixes = [suffix for suffix in fits.SUFFIXES if suffix in bookkeeping["suffixes"]]
    drafts = _tables(outputs.model, outputs.selection, suffixes)
    # Before the earlier tables are locked: their readers need not wait for those of the draft.
    db.query(f"LOCK TABLE {', '.join(map(str, drafts))}")
    earlier = _earlier(db, model) if locate(db, model) else None
    if earlier and not db.value(_HAS_RIGHTS_OF, draft.owner, earlier.owner):
        raise NotPermitted(f'the owner of "{draft.table.name}" may not replace "{model.name}"')
    waiting = successor(db, earlier) if earlier else None
    if waiting and waiting.oid != draft.oid:
        fits.drop(db, fits.tables_of(db, waiting))
    left = fits.tables_of(db, earlier) if earlier else []
    for source, table in zip(drafts, _tables(model, selection, suffixes), strict=True):
        if table in left:
            left.remove(table)
            _refill(db, Relation(db, table), Relation(db, source))
        else:
            _adopt(db, source, table, (earlier or draft).owner)
    emptied = _clear_away(db, left)
    kept = {key: value for key, value in bookkeeping.items() if key != "replaces"}
    kept["suffixes"] = suffixes + [s for s in fits.SUFFIXES if model.sibling(s) in emptied]
    kept["selection"] = [bookkeeping["selection"][0], selection.name]
    db.update(model.sibling("_summary"), {"bookkeeping": kept})


def names_in_summary(db: Database, outputs: Outputs) -> Row:
    """A draft's summary names the tables as they will be, on the caller's `search_path`."""
    model = final_name(outputs.model, outputs.bookkeeping)
    return {
        "model": display(db, model),
        "model_info": display(db, model.sibling("_info")),
        "model_selection_table": display(db, final_name(outputs.selection, outputs.bookkeeping)),
    }


def _tables(model: Table, selection: Table, suffixes: Sequence[str]) -> list[Table]:
    return [model, *map(model.sibling, suffixes), selection, selection.sibling("_summary")]


def _earlier(db: Database, model: Table) -> Relation:
    """The fit to be replaced, held until the transaction ends."""
    earlier = Relation(db, model)
    if not fits.acts_for(db, earlier.owner):
        raise NotPermitted(f'only the owner of "{model.name}" may replace it')
    if not earlier.has("model_weights", "is_best") or not fits.bookkeeping_of(db, model):
        raise WrongType(
            f'"{model.name}" exists, and was not made by automl_fit',
            "Choose another name; replacing would overwrite what it holds.",
        )
    fits.hold(db, earlier)
    return earlier


def _refill(db: Database, table: Relation, draft: Relation) -> None:
    """A summary loses the classes of an earlier target, unless a view still names them."""
    used = refilling.dependants(db, table)
    stale = (name for name in table.attributes if name.endswith("_class_values"))
    refilling.refill(db, table, draft, [n for n in stale if not draft.has(n) and n not in used])
    fits.drop(db, [draft.table])


def _adopt(db: Database, draft: Table, table: Table, owner: int) -> None:
    db.query(f"ALTER TABLE {draft} RENAME TO {quote(table.name)}")
    fits.give(db, table, owner)


def _clear_away(db: Database, tables: list[Table]) -> list[Table]:
    """Drop them, but only empty those that a view needs. Returns the latter."""
    needed = [table for table in tables if refilling.dependants(db, Relation(db, table))]
    for table in needed:
        refilling.require_alone(db, Relation(db, table))
        refilling.empty(db, table)
    fits.drop(db, [table for table in tables if table not in needed])
    return needed
