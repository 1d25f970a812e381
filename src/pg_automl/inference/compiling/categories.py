"""Finding a category's code in SQL, as `matching.Vocabulary` does."""

from __future__ import annotations

import datetime
import json
from collections.abc import Callable, Hashable
from decimal import Decimal
from typing import Any

from pg_automl.common.spelling import folded, trimmed, whole_number
from pg_automl.data.encoder import Input
from pg_automl.data.values.matching import Key, Vocabulary, numeral
from pg_automl.data.values.parsing import TRUTHS, parse_boolean, parse_date
from pg_automl.inference.compiling import literals, spelling
from pg_automl.inference.compiling.body import FunctionBody, nested
from pg_automl.inference.compiling.typed_text import Typed, date_readings

_NO_CODE = "spelt !~ '^(0[0-9].*|[0-9]{16,})$'"
_FINER_THAN_FOLDED = (str.strip, trimmed, str.casefold)


def _date_text(moment: datetime.datetime) -> str:
    in_utc = moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)
    since = in_utc - datetime.datetime.fromtimestamp(0, datetime.UTC)
    return f"{'Z' if moment.tzinfo else ''}{since // datetime.timedelta(microseconds=1)}"


def _numeral_text(number: Decimal) -> str:
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _senses() -> dict[Key, tuple[Callable[[Any], str], str]]:
    """Return how each key's value is spelt, and SQL that spells it so for the text at hand."""
    whole = "substring(neat FROM '^(0|-?[1-9][0-9]*)(?:[.]0+)?$')"
    is_numeral = "neat ~ '^[-+]?[0-9]+([.][0-9]+)?$'"
    return {
        str.strip: (str, "spelt"),
        trimmed: (str, "neat"),
        str.casefold: (str, "lowered"),
        folded: (str, spelling.trimmed("lowered")),
        parse_date: (
            _date_text,
            "CASE WHEN readings[1] <> readings[2] THEN NULL WHEN ahead IS NULL"
            " THEN coalesce(readings[1], readings[2])::text"
            " ELSE 'Z' || (coalesce(readings[1], readings[2]) - ahead)::text END",
        ),
        parse_boolean: (json.dumps, f"({literals.mapping(TRUTHS)} ->> lower(spelt))"),
        whole_number: (str, f"CASE WHEN {_NO_CODE} THEN {whole} END"),
        numeral: (
            _numeral_text,
            f"CASE WHEN {_NO_CODE} AND {is_numeral} THEN trim_scale(neat::numeric)::text END",
        ),
    }


def read_categories(body: FunctionBody, typed: Typed) -> list[str]:
    """Return a variable for each input, with its code plus one: its place in a table."""
    if not typed:
        return []
    labels = body.assign("labels", "text[]", literals.array((text for _, text in typed), "text"))
    exact = (
        f"({literals.mapping(_exact_places(item))} ->> {labels}[{at}])::int4"
        for at, (item, _) in enumerate(typed, start=1)
    )
    places = body.assign("places", "int4[]", literals.array(exact, "int4"))
    body.add(_respelling([item for item, _ in typed], labels, places))
    return [
        body.assign("category", "int4", f"coalesce({places}[{at}], 0) + 1")
        for at in range(1, len(typed) + 1)
    ]


def _exact_places(item: Input) -> dict[str, int]:
    return {text: place + 1 for text, place in _vocabulary(item).places.items()}


def _respelling(items: list[Input], labels: str, places: str) -> str:
    """Return the statement that finds the texts that are not spelt as in training."""
    senses = _senses()
    codes: dict[Key, dict[str, int]] = {key: {} for key in senses}
    for at, item in enumerate(items, start=1):
        for key, matches in _needed_matches(item).items():
            spell = senses[key][0]
            codes[key] |= {f"{at} {spell(same)}": place + 1 for same, place in matches.items()}
    attempts = [
        f"{literals.mapping(codes[key])} ->> (i::text || ' ' || {sql})"
        for key, (_, sql) in senses.items()
        if codes[key]
    ]
    first_found = ",\n            ".join([*attempts, "'0'"])
    known = (text for item in items for text in item.categories)
    return f"""
-- Categories in other spellings
IF array_position({places}, NULL) IS NOT NULL THEN DECLARE
    spelt text COLLATE "C";
    neat text COLLATE "C";
    lowered text COLLATE "C";
    readings int8[];
    ahead int8;
BEGIN
    FOR i IN 1..{len(items)} LOOP
        CONTINUE WHEN {places}[i] IS NOT NULL OR {labels}[i] IS NULL;
        spelt := {spelling.stripped(f"{labels}[i]")};
        neat := {spelling.trimmed(f"{labels}[i]")};
        lowered := {labels}[i];
        {nested(spelling.casefolding("lowered", known), 2)}
        {nested(date_readings(), 2) if codes[parse_date] else ""}
        {places}[i] := coalesce(
            {first_found})::int4;
    END LOOP;
END; END IF;
"""


def _needed_matches(item: Input) -> dict[Key, dict[Hashable, int]]:
    """Leave out what `folded` finds as well, which is nearly all that the finer keys find."""
    matches = _vocabulary(item).matches()
    found = set(matches[folded].values())
    for key in _FINER_THAN_FOLDED:
        matches[key] = {same: place for same, place in matches[key].items() if place not in found}
    return matches


def _vocabulary(item: Input) -> Vocabulary:
    return Vocabulary(item.name, item.categories)
