"""Numbers and dates that were typed into text, read in SQL as their column kinds read them.

Each reader is one loop over all such inputs, so its length does not grow with their number. None
catches an error, which a parallel query would not allow.
"""

from __future__ import annotations

from collections.abc import Sequence

from pg_automl.common.errors import BadData, WrongType
from pg_automl.common.layout import BLANKS, Zone
from pg_automl.data.encoder import Input
from pg_automl.data.values.parsing import CURRENCIES, GROUPING, MONTHS, ZERO_DATES
from pg_automl.inference.compiling import literals, spelling
from pg_automl.inference.compiling.body import FunctionBody, nested, refusal

_PLAIN_NUMBER = "^-?[0-9]{1,15}([.]([0-9]{1,2}|[0-9]{4,20}))?$"
"""It means the same under either decimal mark, and a cast can read it."""
_CLOCK = (
    "^([0-9][0-9]?):([0-5][0-9])(?::([0-5][0-9])(?:[.,]([0-9]+))?)?"
    "(Z|([-+])([01][0-9]|2[0-3])(?::?([0-5][0-9])(?::?([0-5][0-9]))?)?)?([AP]M)?$"
)
_LARGEST_EXPONENT = 10_000
"""A numeric can hold any text's digits at this power of ten, and a float8 none of them."""

Typed = Sequence[tuple[Input, str]]
"""Some inputs, each with SQL for its text."""


def read_numbers(body: FunctionBody, typed: Typed) -> list[str]:
    """Return SQL for each input's number."""
    if not typed:
        return []
    items = [item for item, _ in typed]
    found = body.declare("typed", "float8[]")
    states = [item.state for item in items]
    usual = literals.integers([2 if state.get("decimal") == "," else 1 for state in states])
    ungrouped = literals.booleans(
        state.get("ungrouped") or not state.get("decimal") for state in states
    )
    space = f"[{spelling.spaces()}]?"
    currency_first = literals.text(f"^([-+]?)[{CURRENCIES}]{space}")
    currency_last = literals.text(f"{space}[{CURRENCIES}]$")
    no_number = refusal(WrongType, '"%s" must be a number, not %L', _label(items), "spelt")
    body.add(f"""
-- Numbers in text
DECLARE
    texts text[] COLLATE "C" := {literals.array((text for _, text in typed), "text")};
    spelt text COLLATE "C";
    plain text COLLATE "C";
    digits text[] COLLATE "C";
    readings float8[];
    usual int4;
    power numeric;
    exact numeric;
BEGIN
    FOR i IN 1..{len(typed)} LOOP
        IF texts[i] ~ '{_PLAIN_NUMBER}' THEN
            {found}[i] := texts[i]::float8;
            CONTINUE;
        END IF;
        {nested(_special(items, found), 2)}
        plain := replace(regexp_replace(spelt, '^[(](.*)[)]$', E'-\\\\1'), '\u2212', '-');
        plain := CASE WHEN plain ~ {currency_first}
            THEN regexp_replace(plain, {currency_first}, E'\\\\1')
            ELSE regexp_replace(plain, {currency_last}, '') END;
        digits := ARRAY[
            {_reading(".", ",")},
            {_reading(",", ".")}];
        readings := '{{}}';
        FOR mark IN 1..2 LOOP
            CONTINUE WHEN digits[mark] IS NULL;
            power := coalesce(nullif(split_part(digits[mark], 'e', 2), ''), '0')::numeric;
            power := least(greatest(power, -{_LARGEST_EXPONENT}), {_LARGEST_EXPONENT});
            exact := (split_part(digits[mark], 'e', 1) || 'e' || power::text)::numeric;
            readings[mark] := {literals.float_of("exact")};
        END LOOP;
        usual := ({usual})[i];
        {found}[i] := coalesce(readings[usual], readings[3 - usual]);
        IF {found}[i] IS NULL OR readings[1] <> readings[2] AND ({ungrouped})[i]
            AND strpos(spelt, substr(',.', usual, 1)) > 0 THEN
            {no_number}
        END IF;
    END LOOP;
END;
""")
    return [f"{found}[{place}]" for place in range(1, len(typed) + 1)]


def read_dates(body: FunctionBody, typed: Typed, zone: Zone) -> list[str]:
    """Return SQL for each input's seconds."""
    if not typed:
        return []
    items = [item for item, _ in typed]
    found = body.declare("typed", "float8[]")
    orders = [item.state.get("order") for item in items]
    places = literals.integers([(order == "DMY") + 2 * (order == "MDY") for order in orders])
    has_offsets = literals.booleans(item.state.get("zoned") is not False for item in items)
    label = _label(items)
    no_date = refusal(WrongType, 'feature "%s" must be a date, not %L', label, "spelt")
    ambiguous = refusal(BadData, '%L in "%s" is ambiguous: either could be the day', "spelt", label)
    other_order = refusal(
        WrongType,
        'the dates of "%s" have the day and month in another order than %L',
        label,
        "spelt",
    )
    body.add(f"""
-- Dates in text
DECLARE
    texts text[] COLLATE "C" := {literals.array((text for _, text in typed), "text")};
    spelt text COLLATE "C";
    readings int8[];
    ahead int8;
    usual int4;
    moment int8;
    seconds float8;
BEGIN
    FOR i IN 1..{len(typed)} LOOP
        {nested(_special(items, found), 2)}
        {nested(date_readings(), 2)}
        usual := ({places})[i];
        moment := coalesce(readings[1], readings[2]);
        IF moment IS NULL THEN
            {no_date}
        ELSIF usual = 0 AND readings[1] <> readings[2] THEN
            {ambiguous}
        ELSIF usual > 0 AND readings[usual] IS NULL THEN
            {other_order}
        END IF;
        ahead := CASE WHEN ({has_offsets})[i] THEN ahead END;
        seconds := (coalesce(readings[usual], moment) - coalesce(ahead, 0))::float8 / 1000000;
        IF ahead IS NULL AND ({literals.booleans(item.zone for item in items)})[i] THEN
            seconds := seconds - {offset_at(zone, f"seconds - {offset_at(zone, 'seconds')}")};
        END IF;
        {found}[i] := seconds;
    END LOOP;
END;
""")
    return [f"{found}[{place}]" for place in range(1, len(typed) + 1)]


def offset_at(zone: Zone, seconds: str) -> str:
    """Return SQL for `Zone.offset_at`."""
    if not zone.changes:
        return literals.number(zone.offsets[0])
    place = f"width_bucket({seconds}, {literals.numbers(zone.changes)})"
    return f"({literals.numbers(zone.offsets)})[{place} + 1]"


def date_readings() -> str:
    """Return a block that does to the variable `spelt` what `parsing.date_readings` does.

    It sets `readings` to the microseconds on the clock, if the day comes first and if the month
    does; and `ahead` to any offset from UTC, in the same unit.
    """
    months = literals.mapping(MONTHS)
    return f"""
DECLARE
    halves text[] COLLATE "C" := coalesce(
        regexp_match(spelt, '^([^:]*[0-9])(?:[Tt]|,? )([0-9][0-9]?:[0-9][0-9].*)$'),
        ARRAY[spelt, '0:00']);
    day_text text COLLATE "C" := lower(halves[1]);
    parts text[] COLLATE "C" := regexp_split_to_array(day_text, '[^0-9a-z]+');
    clock text[] COLLATE "C" := regexp_match(
        replace(replace(upper(halves[2]), ' ', ''), 'UTC', 'Z'), '{_CLOCK}');
    hours int8 := CASE clock[10] WHEN 'AM' THEN clock[1]::int8 % 12
        WHEN 'PM' THEN clock[1]::int8 % 12 + 12 ELSE clock[1]::int8 END;
    ymd int4[];
    whole_day date;
BEGIN
    readings := '{{}}';
    ahead := CASE WHEN clock[5] = 'Z' THEN 0 ELSE (clock[6] || '1000000')::int8
        * (clock[7]::int8 * 3600 + coalesce(clock[8]::int8, 0) * 60 + coalesce(clock[9]::int8, 0))
        END;
    FOR reading IN 1..2 LOOP
        ymd := (CASE
            WHEN day_text ~ E'^[0-9]{{4}}([-/.])[0-9][0-9]?\\\\1[0-9][0-9]?$' THEN parts
            WHEN day_text ~ E'^[0-9][0-9]?([-/.])[0-9][0-9]?\\\\1[0-9]{{4}}$'
                THEN ARRAY[parts[3], parts[3 - reading], parts[reading]]
            WHEN day_text ~ '^[0-9][0-9]?[ -][a-z]+[.,]?[ -][0-9]{{4}}$'
                THEN ARRAY[parts[3], {months} ->> parts[2], parts[1]]
            WHEN day_text ~ '^[a-z]+[.]? [0-9][0-9]?,? [0-9]{{4}}$'
                THEN ARRAY[parts[3], {months} ->> parts[1], parts[2]]
            END)::int4[];
        CONTINUE WHEN (ymd[1] > 0 AND ymd[2] BETWEEN 1 AND 12 AND hours < 24) IS NOT TRUE;
        whole_day := make_date(ymd[1], ymd[2], 1) + (ymd[3] - 1);
        CONTINUE WHEN date_part('month', whole_day) <> ymd[2];
        readings[reading] := rpad(coalesce(clock[4], ''), 6, '0')::int8 + 1000000 * (
            (((whole_day - make_date(1970, 1, 1)) * 24 + hours) * 60 + clock[2]::int8) * 60
            + coalesce(clock[3]::int8, 0));
    END LOOP;
END;
"""


def _special(items: Sequence[Input], found: str) -> str:
    """Return the statements that set `spelt`, and are done with a blank, an infinity or a word."""
    has_words = literals.booleans(item.state.get("words") for item in items)
    return f"""
spelt := {spelling.stripped("texts[i]")};
CONTINUE WHEN spelt IS NULL OR lower(spelt) = ANY ({literals.texts([*BLANKS, *ZERO_DATES])});
IF lower(spelt) ~ '^[-+]?inf(inity)?$' THEN
    {found}[i] := spelt::float8;
    CONTINUE;
END IF;
CONTINUE WHEN ({has_words})[i] AND NOT {spelling.has_digit("spelt")};
"""


def _reading(decimal: str, thousands: str) -> str:
    """Return SQL for `plain` as a numeric's text, or NULL if it is none under these marks."""
    separators = thousands + GROUPING
    groups = "|".join(f"(?:[{separator}][0-9]{{3}})+" for separator in separators)
    pattern = (
        f"^[-+]?(?=[{decimal}]?[0-9])(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{groups}))"
        f"(?:[{decimal}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"
    )
    cleaned = f"translate(plain, {literals.text(f'E{decimal}{separators}')}, 'e.')"
    return f"CASE WHEN plain ~ {literals.text(pattern)} THEN {cleaned} END"


def _label(items: Sequence[Input]) -> str:
    return f"({literals.texts(item.label for item in items)})[i]"
