"""Whether the queries that use one model would work with another in its place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pg_automl.common.signature import Feature, Signature
from pg_automl.common.time_steps import Stream

_NUMERIC = {"number", "boolean"}
_SINGLE = {*_NUMERIC, "time", "category", "text", "pretrained"}
"""The kinds whose column holds one value, which a reader gives in the same way for each."""
_LISTED = 10
"""More names would bury the rest of a message."""


@dataclass(frozen=True)
class Contract:
    """What a model's readers rely on."""

    signature: Signature
    targets: tuple[str, ...]
    keys: tuple[str, ...] = ()
    """Of a stream: its series and time columns."""
    stream: Stream | None = None


def breaches(old: Contract, new: Contract) -> list[str]:
    """Return each way in which readers of `old` would fail, or be misled, by `new`."""
    before = old.signature
    after = new.signature
    if before.task != after.task:
        return [f"It is for {after.task}, and the published one for {before.task}."]
    if old.keys != new.keys:
        own, earlier = (_listed(contract.keys) or "nothing" for contract in (new, old))
        return [f"It orders readings by {own}, and the published one by {earlier}."]
    return [*_of_inputs(before.features, after.features), *_of_outputs(old, new)]


def _of_inputs(old: tuple[Feature, ...], new: tuple[Feature, ...]) -> Iterator[str]:
    known = {feature.name: feature for feature in old}
    added = [feature.name for feature in new if feature.name not in known]
    if added:
        yield f"It also needs {_listed(added)}."
        return
    for feature in new:
        earlier = known[feature.name]
        if not _takes_the_same(earlier, feature):
            yield f'It takes "{feature.name}" as {_form(feature)}, not {_form(earlier)}.'
    # Readers may give these as one array, where only a value's place says what it is.
    numeric = all(feature.kind in {*_NUMERIC, "vector"} for feature in old)
    before, after = ([f.name for f in side if numeric or f.kind == "signal"] for side in (old, new))
    if after != before and (numeric or after):
        yield f"It reads an array as {_listed(after)}, not {_listed(before)}."


def _takes_the_same(old: Feature, new: Feature) -> bool:
    if old.column.base == new.column.base == "bytea":
        return True  # a file of any size
    if old.type and old.type == new.type and {old.kind, new.kind} <= _SINGLE:
        return True  # such as text that one model reads as categories, and the other as numbers
    return {old.kind, new.kind} <= _NUMERIC or (old.kind, old.size) == (new.kind, new.size)


def _of_outputs(old: Contract, new: Contract) -> Iterator[str]:
    before = old.signature.outputs
    after = set(new.signature.outputs)
    lost = [name for name in before if name not in after]
    if not set(old.targets) <= set(new.targets):
        yield f"It predicts {_listed(new.targets)}, not {_listed(old.targets)}."
    elif len(old.targets) == 1 < len(new.targets) or len(before) == 1 < len(after):
        yield f"It predicts more than {_listed(old.targets)}, so readers would have to choose."
    elif lost:
        yield f"It does not predict {_listed(lost)}."


def _form(feature: Feature) -> str:
    return f"a {feature.kind} of {feature.size} values" if feature.size > 1 else f"a {feature.kind}"


def _listed(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in names]
    if len(quoted) > _LISTED:
        quoted[_LISTED:] = ["..."]
    return ", ".join(quoted)
