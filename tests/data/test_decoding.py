"""Arrays from a real server, in both of the forms that a chunk may hold."""

import numpy as np
import pytest

from pg_automl.common.errors import ProtocolError
from pg_automl.data.decoding import read_column, read_rows
from tests.support.sql import value

forms = pytest.mark.parametrize("form", ["_automl_bytes", "array_send"])
# Filling in an array's last NULL leaves its bitmap of NULLs behind.
MENDED = """
CREATE FUNCTION mended() RETURNS real[] LANGUAGE plpgsql AS $$ BEGIN
    CREATE TEMP TABLE IF NOT EXISTS t AS SELECT '{1,NULL,3}'::real[] AS a;
    UPDATE t SET a[2] = 2;
    RETURN (SELECT a FROM t);
END $$
"""


def packed(db, form, *arrays):
    return b"".join(value(db, f"SELECT {form}({array})") for array in arrays)


@forms
def test_columns_keep_every_digit(db, form):
    for kind, expected in (("int8", [2**62 + 1, -3]), ("float8", [0.1, -1e300])):
        found = read_column(packed(db, form, f"ARRAY{expected}::{kind}[]"), 2)
        assert found.tolist() == expected


@forms
def test_rows_of_one_shape_and_of_several(db, form):
    db.execute(MENDED)
    flat, square, empty = "'[0:2]={4,5,6}'::real[]", "'{{1,2},{3,4}}'::real[]", "'{}'::real[]"
    for arrays, shapes, values in [
        ([square, square], [(2, 2)] * 2, [1, 2, 3, 4] * 2),
        ([empty, empty], [()] * 2, []),
        (["mended()", "mended()"], [(3,)] * 2, [1, 2, 3] * 2),
        (["mended()", empty, flat, square], [(3,), (), (3,), (2, 2)], [*range(1, 7), 1, 2, 3, 4]),
        (["'{{1,2}}'::real[]", "'{{3},{4}}'::real[]"], [(1, 2), (2, 1)], [1, 2, 3, 4]),
    ]:
        found = read_rows(packed(db, form, *arrays))
        assert (found[0], found[1].tolist(), found[1].dtype) == (shapes, values, np.float32)


@forms
def test_what_is_malformed_is_refused(db, form):
    whole = packed(db, form, "'{1,2,3}'::real[]")
    holed = packed(db, form, "'{1,NULL,3}'::real[]", "'{1,2,3}'::real[]")
    texts = packed(db, "array_send", "'{a}'::text[]")
    for buffer in (b"", whole[:-1], whole + b"\0", holed, texts):
        with pytest.raises(ProtocolError):
            read_rows(buffer)
    with pytest.raises(ProtocolError, match="its 2 rows"):
        read_column(whole, 2)
