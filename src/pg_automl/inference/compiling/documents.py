"""The values in a JSON document, found in SQL as `data.values.documents` finds them."""

from __future__ import annotations

from pg_automl.common.layout import TEXT_CHARACTERS
from pg_automl.data.encoder import Input
from pg_automl.inference.compiling import literals, spelling
from pg_automl.inference.compiling.body import FunctionBody

_STRING = r'"(?:[^"\\\x01-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_SCALAR = "-?(?:0|[1-9][0-9]*)(?:[.][0-9]+)?(?:[eE][-+]?[0-9]+)?|true|false|null"
_CONTAINER = r'\[(?:(?:0|"")(?:,(?:0|""))*)?\]|\{(?:"":(?:0|"")(?:,"":(?:0|""))*)?\}'
"""An array or an object, once each string in it is `""` and each other value is `0`."""


def read_document(body: FunctionBody, column: str) -> str:
    """Return a variable for the document. A string that spells an object or an array is that.

    A string such as '[deleted]' stays one, and a failed cast cannot be caught. So it is first
    reduced, from the inside out, to see whether it is JSON.
    """
    document = body.assign("document", "jsonb", f"{column}::jsonb")
    body.add(f"""
IF jsonb_typeof({document}) = 'string' THEN DECLARE
    spelt text COLLATE "C" := {spelling.stripped(f"{document} #>> '{{}}'")};
    reduced text COLLATE "C" := regexp_replace(spelt, {literals.text(_STRING)}, '""', 'g');
BEGIN
    reduced := translate(regexp_replace(reduced, '{_SCALAR}', '0', 'g'), E' \\t\\r\\n', '');
    WHILE reduced ~ {literals.text(_CONTAINER)} LOOP
        reduced := regexp_replace(reduced, {literals.text(_CONTAINER)}, '0', 'g');
    END LOOP;
    IF left(spelt, 1) = '{{' OR left(spelt, 1) = '[' AND reduced = '0' THEN
        {document} := spelt::jsonb;
    END IF;
END; END IF;
""")
    return document


def value_at(body: FunctionBody, document: str, item: Input) -> str:
    """Return a variable for the input's jsonb. An object is NULL: its keys are other inputs."""
    keys = "".join(f" -> {literals.text(key)}" for key in item.path or ())
    value = f"({document}{keys})"
    kept = f"CASE WHEN jsonb_typeof({value}) NOT IN ('object', 'null') THEN {value} END"
    return body.assign("key", "jsonb", kept)


def single_text(body: FunctionBody, value: str) -> str:
    """Return a variable for the text of a key that has one value."""
    body.add(f"""
IF jsonb_typeof({value}) = 'array' AND {value} -> 1 IS NULL THEN
    {value} := {value} -> 0;
END IF;
""")
    text = body.assign("key_text", "text", scalar_text(value))
    escape = literals.text("\\u")
    # A JSON number has no thousands separator, so 1.125 must not look as if it might. A longer
    # array stands for its JSON as Python writes it, which is in ASCII.
    body.add(f"""
IF jsonb_typeof({value}) = 'number' AND left(right({text}, 4), 1) = '.' THEN
    {text} := {text} || '0';
ELSIF jsonb_typeof({value}) = 'array' AND octet_length({text}) > length({text}) THEN
    {text} := (
        SELECT string_agg(CASE WHEN code < 128 THEN letter
            WHEN code < 65536 THEN {escape} || lpad(to_hex(code), 4, '0')
            ELSE {escape} || to_hex(55232 + code / 1024) || {escape} || to_hex(56320 + code % 1024)
            END, '' ORDER BY nth)
        FROM unnest(string_to_array({text}, NULL)) WITH ORDINALITY AS letters(letter, nth),
        ascii(letter) AS code);
END IF;
""")
    return text


def scalar_text(value: str) -> str:
    return (
        f"CASE jsonb_typeof({value}) WHEN 'number' THEN trim_scale({value}::numeric)::text"
        f" WHEN 'object' THEN NULL ELSE left({value} #>> '{{}}', {TEXT_CHARACTERS}) END"
    )


def tag_texts(value: str) -> str:
    """Return SQL for the scalars of nested arrays. Those in an object carry their keys."""
    return f"""CASE WHEN {value} IS NOT NULL THEN ARRAY(
    WITH RECURSIVE nodes(prefix, node) AS (
        SELECT ''::text, {value}
      UNION ALL
        SELECT prefix || coalesce(inner_key || '=', ''), inner_node FROM nodes, LATERAL (
            SELECT NULL, * FROM jsonb_array_elements(
                CASE WHEN jsonb_typeof(node) = 'array' THEN node END)
          UNION ALL
            SELECT * FROM jsonb_each(CASE WHEN jsonb_typeof(node) = 'object' THEN node END)
        ) AS children(inner_key, inner_node))
    SELECT prefix || nullif({scalar_text("node")}, '') FROM nodes
    WHERE jsonb_typeof(node) <> 'array') END"""
