"""What an ordinary role passes, or writes into its own tables, is data and nothing else."""

import json
import pickle
import struct

import psycopg
import pytest

from pg_automl.common import checksum
from tests.support.sandboxes import open_folder
from tests.support.searches import interrupt_after, outcome, plan, run, search
from tests.support.sql import evaluate, refused, rows, value

CORRUPT, INVALID, LIMIT, DENIED = "XX001", "22023", "54000", "42501"


@pytest.fixture
def mark():
    """A file that any of our processes could create, and none must."""
    with open_folder() as folder:
        folder.chmod(0o777)
        yield folder / "mark"
        assert not list(folder.iterdir())


def test_names_and_grids_are_never_run(user, mark):
    code = f"open('{mark}', 'w')"
    optimizer = {"optimizer_params_list": [{"optimizer": f"Adam(lr={code})"}]}
    module = {"module": "builtins:open", "file": str(mark), "mode": "w"}
    for sqlstate, arguments in [
        (INVALID, {"source": "base; CREATE TABLE made ()"}),
        (INVALID, {"out": "m (); CREATE TABLE made"}),
        (INVALID, {"target": "y FROM base; CREATE TABLE made ()"}),
        (INVALID, {"features": "x1, pg_read_file('PG_VERSION')"}),
        (INVALID, {"fit_params_grid": f"{{'epochs': {code}}}"}),
        (INVALID, {"automl_params": f"R={code}"}),
        (INVALID, {"compile_params_grid": optimizer}),
        (INVALID, {"compile_params_grid": {"loss": "builtins.open"}}),
        (INVALID, {"model_params_grid": {"activation": code}}),
        (INVALID, {"family": "os.path"}),
        (INVALID, {"objective": code}),
        (DENIED, {"family": "module", "model_params_grid": module}),
    ]:
        with refused(user, sqlstate):
            search(user, **arguments)


def edit(table, column, path, replacement, where="true"):
    value_ = psycopg.sql.quote(json.dumps(replacement))
    changed = f"jsonb_set({column}::jsonb, '{{{path}}}', {value_})"
    return f"UPDATE m_{table} SET {column} = {changed} WHERE {where}"


def test_an_edited_search_is_refused_and_finishes_once_restored(user, cheaply, mark):
    search(user, "straight", automl_params="R=9")
    plan(user, automl_params="R=9")
    interrupt_after(user, "m", diagonal=1)
    module = {"family": "module", "params": {"module": "builtins:open", "file": str(mark)}}
    blob = "(SELECT ledger #>> '{runs,0,state,checkpoint}' FROM m_info WHERE status = 'running')"
    unchecked = "UPDATE m_data SET header = header - 'checksum'"
    edits = [
        (CORRUPT, "UPDATE m_summary SET plan = NULL"),
        (CORRUPT, "UPDATE m_summary SET bookkeeping = '[]'"),
        (CORRUPT, "INSERT INTO m_summary TABLE m_summary"),
        (CORRUPT, edit("summary", "bookkeeping", "progress,seconds", "soon")),
        (CORRUPT, edit("summary", "plan", "seed", "one")),
        (CORRUPT, edit("summary", "plan", "parallelism", 0)),
        (CORRUPT, edit("summary", "plan", "space,arms", [])),
        (CORRUPT, edit("summary", "plan", "architectures", [])),
        (INVALID, edit("summary", "plan", "method", "os.system")),
        (INVALID, edit("summary", "plan", "search,folds", 10**9)),
        (LIMIT, edit("summary", "plan", "search,R", 10**9)),
        (CORRUPT, "UPDATE m_info SET ledger = NULL WHERE mst_key = 1"),
        (CORRUPT, "UPDATE m_info SET ledger = (repeat('[', 5000) || repeat(']', 5000))::json"),
        (CORRUPT, edit("info", "ledger", "parents", [1])),
        (CORRUPT, edit("info", "ledger", "runs", [])),
        (CORRUPT, edit("info", "ledger", "runs,0,split", 10**12)),
        (CORRUPT, edit("info", "ledger", "runs,0,state,checkpoint", str(mark))),
        (CORRUPT, edit("info", "ledger", "initial", "../../../state/authority.pem")),
        (INVALID, edit("info", "ledger", "config,fit,epochs", 10**9)),
        (CORRUPT, "DELETE FROM m_checkpoint"),
        (CORRUPT, f"INSERT INTO m_checkpoint VALUES ('{mark}', 0, 'text')"),
        (CORRUPT, f"UPDATE m_checkpoint SET content = substr(content, 9) WHERE name IN {blob}"),
        (CORRUPT, "DELETE FROM m_data WHERE chunk = 0"),
        (CORRUPT, "UPDATE m_data SET chunk = 2 WHERE chunk = 1"),
        (CORRUPT, f"{unchecked}, content = substr(content, 9)"),
        (CORRUPT, f"{unchecked}, content = overlay(content PLACING 'damage' FROM 1)"),
        (CORRUPT, edit("data", "header", "rows", 10**12)),
        (CORRUPT, edit("data", "header", "rows", 7)),
        (CORRUPT, edit("data", "header", "encodings,0", "pickle")),
        (CORRUPT, edit("data", "header", "layout,features", [])),
    ]
    names = ("m", "m_summary", "m_info", "m_checkpoint", "m_data")
    user.execute(";".join(f"CREATE TABLE kept_{name} AS TABLE {name}" for name in names))
    restore = ";".join(
        f"DELETE FROM {name}; INSERT INTO {name} TABLE kept_{name}" for name in names
    )
    for sqlstate, statement in edits:
        print(statement)
        user.execute(statement)
        with cheaply(), refused(user, sqlstate):
            run(user)
        user.execute(restore)
    # A network that may not be built is its trial's failure, and is never stored as the winner.
    as_module = edit("summary", "plan", "architectures,0", module)
    of_module = edit("info", "ledger", "config,family", "module")
    for sqlstate, text, statement in [
        (LIMIT, "the limit is", edit("info", "ledger", "config,model,width", 10**9)),
        (DENIED, "not been made available", f"{as_module}; {of_module}"),
    ]:
        user.execute(statement)
        with cheaply(), refused(user, sqlstate, text):
            run(user)
        errors = rows(user, "SELECT error FROM m_info WHERE status = 'failed'")
        assert errors and all(text in row.error for row in errors)
        user.execute(restore)
    run(user)
    assert outcome(user) == outcome(user, "straight")


def with_card(blob, change):
    """`blob` after `change` has had its JSON, with a checksum to match."""
    (size,) = struct.unpack_from("<Q", blob)
    header = json.loads(blob[8 : 8 + size])
    tree = json.loads(header["__metadata__"]["pg_automl"])
    change(tree)
    header["__metadata__"]["pg_automl"] = json.dumps(tree)
    text = json.dumps(header).encode()
    return checksum.sealed(struct.pack("<Q", len(text)) + text + blob[8 + size :])


def test_an_edited_model_is_refused(user, cheaply, mark):
    search(user, keep_models=1)
    blob, expected = value(user, "SELECT model_weights FROM m"), evaluate(user)

    class Touch:
        def __reduce__(self):
            return open, (str(mark), "w")

    def architecture(**fields):
        return with_card(blob, lambda t: t["card"]["members"][0]["architecture"].update(fields))

    def card(path, replacement):
        def change(tree):
            for key in path[:-1]:
                tree = tree[key]
            tree[path[-1]] = replacement(tree[path[-1]])

        return with_card(blob, change)

    lengths = dict.fromkeys(("shortest", "median", "longest"), 10**12)
    endless = {"channels": ["a"], "shape": {"channels": 1, **lengths}}
    first = ("card", "encoder", "inputs", 0)
    for sqlstate, edited in [
        (CORRUPT, b""),
        (CORRUPT, blob[:-1]),
        (CORRUPT, b"\xff" * 8 + blob[8:]),
        (CORRUPT, pickle.dumps(Touch())),
        (CORRUPT, architecture(params={"width": 5000, "depth": 4})),
        (LIMIT, architecture(params={"width": 10**6, "depth": 4})),
        (INVALID, architecture(params={"depth": 10**9})),
        (INVALID, architecture(family="os.system")),
        (DENIED, architecture(family="module", params={"module": "builtins:open"})),
        (LIMIT, card(("card", "members"), lambda members: members * 5000)),
        (LIMIT, card(first, lambda item: item | {"kind": "signal", "shape": [10**6] * 2})),
        (CORRUPT, card(first, lambda item: item | {"shape": [-(10**6)] * 2})),
        (CORRUPT, card(("card", "encoder", "signal"), lambda _: endless)),
        (CORRUPT, card(("members",), lambda _: [])),
        ("0A000", card(("format_version",), lambda _: 99)),
    ]:
        user.execute("UPDATE m SET model_weights = %s", [edited])
        with cheaply(), refused(user, sqlstate):
            evaluate(user)
    sql = "int; CREATE TABLE made (); --"
    edited = card(("card", "encoder", "targets", 0, "type"), lambda _: sql)
    user.execute("UPDATE m SET model_weights = %s", [edited])
    assert evaluate(user) == expected
    user.execute("SELECT automl_predict('m', 'base', 'predicted')")
    assert value(user, "SELECT pg_typeof(y)::text FROM predicted") == "text"
