"""Vectors and tags, read in SQL as their column kinds read them. Each gives a float8 array."""

from __future__ import annotations

import zlib

from pg_automl.common.errors import BadData, Corrupt, WrongType, shown
from pg_automl.common.layout import BLANKS, CATEGORY_CHARACTERS
from pg_automl.data.encoder import Input
from pg_automl.data.words.bag import Bag
from pg_automl.data.words.terms import BITS, MULTIPLIER, tag_terms
from pg_automl.inference.compiling import literals, spelling
from pg_automl.inference.compiling.body import FunctionBody, nested, refusal

_ALL_ONES = 2**32 - 1
_CRC_TABLE = [zlib.crc32(bytes([byte]), _ALL_ONES) ^ _ALL_ONES for byte in range(256)]
"""PostgreSQL has no crc32() before version 18."""
_SHAPE = '"%s" has shape %s, and the model takes %s'


def read_vector(body: FunctionBody, item: Input, column: str, base: str) -> str:
    """`base` is the type of the column's elements, or one of pgvector's."""
    is_pgvector = base in ("vector", "halfvec")
    array = f"({column})::float4[]" if is_pgvector else column
    element = literals.float_of("element") if base == "numeric" else "element::float8"
    shape = literals.integers(item.shape)
    sides = f"ARRAY(SELECT array_length({array}, generate_series(1, array_ndims({array}))))"
    wrong = [f"array_ndims({array}) <> {len(item.shape)}"]
    wrong += [f"array_length({array}, {at}) <> {side}" for at, side in enumerate(item.shape, 1)]
    body.add(f"""
IF {" OR ".join(wrong)} THEN
    {refusal(BadData, _SHAPE, literals.text(item.label), f"to_json({sides})", f"to_json({shape})")}
END IF;
""")
    elements = f"ARRAY(SELECT nullif({element}, 'NaN') FROM unnest({array}) AS element)"
    return body.assign("vector", "float8[]", elements)


def read_json_vector(body: FunctionBody, item: Input, value: str) -> str:
    """Nested arrays are flattened. Where some were short in training, any may be."""
    found = body.declare("vector", "float8[]")
    label = literals.text(item.label)
    comparison = ">" if item.flagged else "<>"
    lengths = f"to_json(ARRAY[cardinality({found})])", f"'[{item.size}]'"
    body.add(f"""
DECLARE
    spelt text COLLATE "C" := {spelling.stripped(f"{value} #>> '{{}}'")};
BEGIN
    IF jsonb_typeof({value}) = 'string' AND left(spelt, 1) = '[' THEN
        {value} := spelt::jsonb;
    ELSIF lower(spelt) = ANY ({literals.texts(BLANKS)}) THEN
        {value} := NULL;
    END IF;
    IF jsonb_typeof({value}) <> 'array'
        OR jsonb_path_exists({value}, 'strict $.** ? (@.type() == "object")') THEN
        {refusal(WrongType, 'feature "%s" must be a numeric array, not %s', label, value)}
    END IF;
    {found} := ARRAY(
        SELECT nullif({literals.float_of("element")}, 'NaN')
        FROM jsonb_path_query({value}, 'strict $.** ? (@.type() != "array")') AS node,
        LATERAL (SELECT CASE node WHEN 'true' THEN 1 WHEN 'false' THEN 0
            ELSE (node #>> '{{}}')::numeric END) AS elements(element));
    IF cardinality({found}) > 0 AND cardinality({found}) {comparison} {item.size} THEN
        {refusal(BadData, _SHAPE, label, *lengths)}
    END IF;
END;
""")
    return found


def read_tags(body: FunctionBody, item: Input, texts: str) -> str:
    """Give their number, a flag for each common one, and what a `Bag` makes of all of them."""
    found = body.declare("vector", "float8[]")
    given = body.assign("tags", "text[]", texts)
    flags = {tag: at for at, tag in enumerate(item.categories, start=2)}
    bag = Bag.load(tag_terms, item.state["bag"]) if "bag" in item.state else None
    if item.size != 1 + len(item.categories) + (bag.width if bag else 0):
        raise Corrupt(f"feature {shown(item.label)} has an impossible size")
    body.add(f"""
IF {given} IS NOT NULL THEN DECLARE
    tag text COLLATE "C";
    tags text[] COLLATE "C" := '{{}}';
    flag int4;
BEGIN
    FOREACH tag IN ARRAY {given} LOOP
        tag := left(tag, {CATEGORY_CHARACTERS});
        {nested(spelling.casefolding("tag"), 2)}
        tags := tags || {spelling.trimmed("tag")};
    END LOOP;
    tags := ARRAY(SELECT DISTINCT one FROM unnest(tags) AS one WHERE one <> '' ORDER BY one);
    {found} := ln(1 + cardinality(tags)::float8)
        || array_fill(0::float8, ARRAY[{len(item.categories)}]);
    FOREACH tag IN ARRAY tags LOOP
        flag := ({literals.mapping(flags)} ->> tag)::int4;
        CONTINUE WHEN flag IS NULL;
        {found}[flag] := 1;
    END LOOP;
    {nested(_bag_scores(bag, found), 1) if bag else ""}
END; END IF;
""")
    return found


def _bag_scores(bag: Bag, found: str) -> str:
    """Return a block that appends `Bag.numbers` of the variable `tags` to the array `found`."""
    terms, rarities, projections, offsets = bag.tables()
    mixed = f"(crc # (crc >> 29))::numeric * {int(MULTIPLIER)}"
    return f"""
DECLARE
    bytes bytea;
    crc int8;
    term int4;
    place int4;
    places int4[] := '{{}}';
    repeats float8;
    weight float8;
    squares float8 := 0;
    totals float8[] := array_fill(0::float8, ARRAY[{bag.width}]);
BEGIN
    FOREACH tag IN ARRAY tags LOOP
        bytes := convert_to(tag, 'UTF8');
        crc := {_ALL_ONES};
        FOR i IN 0..length(bytes) - 1 LOOP
            crc := (crc >> 8)
                # ({literals.integers(_CRC_TABLE, "int8")})[((crc # get_byte(bytes, i)) & 255) + 1];
        END LOOP;
        crc := crc # {_ALL_ONES};
        term := div(mod({mixed}, {2**64}), {2 ** (65 - BITS)});
        place := width_bucket(term, {literals.integers(terms)});
        IF ({literals.integers(terms)})[place] = term THEN
            places := places || place;
        END IF;
    END LOOP;
    FOREACH place IN ARRAY places LOOP
        repeats := cardinality(array_positions(places, place));
        weight := (1 + ln(repeats)) * ({literals.numbers(rarities)})[place];
        squares := squares + weight * weight / repeats;
        FOR i IN 1..{bag.width} LOOP
            totals[i] := totals[i] + weight / repeats
                * ({literals.rounded_numbers(projections)})[place][i];
        END LOOP;
    END LOOP;
    FOR i IN 1..{bag.width} LOOP
        {found} := {found} || (({literals.numbers(offsets)})[i]
            + CASE WHEN squares > 0 THEN totals[i] / sqrt(squares) ELSE 0 END);
    END LOOP;
END;
"""
