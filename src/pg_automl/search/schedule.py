"""The Hyperband schedule, in exact arithmetic.

The symbols are those of Li et al. (2018): bracket `s`, its round `i`, in which `n_i`
configurations train `r_i` further iterations.
"""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.limits import MAX_R, check_limit


class Rung(NamedTuple):
    s: int
    i: int
    n_i: int
    r_i: int


def hyperband_schedule(r: int, eta: int = 3, skip_last: int = 0) -> list[Rung]:
    if eta < 2:
        raise InvalidParameter(f"eta must be at least 2, not {eta}")
    if r < eta:
        raise InvalidParameter(f"R must be at least eta ({eta}), not {r}")
    check_limit("R", r, MAX_R)
    s_max = 0
    while eta ** (s_max + 1) <= r:
        s_max += 1
    if not 0 <= skip_last <= s_max:
        raise InvalidParameter(
            f"skip_last must be between 0 and {s_max} for R={r} and eta={eta}, not {skip_last}"
        )
    return [
        Rung(s, i, (s_max + 1) // (s + 1) * eta ** (s - i), round(Fraction(r, eta ** (s - i))))
        for s in range(s_max, -1, -1)
        for i in range(s - skip_last + 1)
    ]


def diagonals(schedule: list[Rung]) -> list[list[Rung]]:
    """Group the rungs that train together. Those of one diagonal have the same `r_i`."""
    s_max = schedule[0].s
    count = 1 + max(rung.i for rung in schedule)
    return [[rung for rung in schedule if s_max - rung.s + rung.i == d] for d in range(count)]
