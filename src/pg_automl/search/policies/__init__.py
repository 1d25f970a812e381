"""Search methods. Each is a pure function from a plan and a ledger to the next step."""

from __future__ import annotations

from pg_automl.common.errors import choose
from pg_automl.search.policies.asha import Asha
from pg_automl.search.policies.base import Policy
from pg_automl.search.policies.fixed import Fixed
from pg_automl.search.policies.hyperband import Hyperband
from pg_automl.search.policies.hyperopt import Hyperopt
from pg_automl.search.policies.stages import Stages

SEARCH_METHODS: dict[str, type[Policy]] = {
    "hyperband": Hyperband,
    "hyperopt": Hyperopt,
    "asha": Asha,
}
"""What `automl_method` may name."""

_POLICIES: dict[str, type[Policy]] = {**SEARCH_METHODS, "fixed": Fixed, "stages": Stages}


def policy_type(method: str) -> type[Policy]:
    return _POLICIES[choose("automl_method", method, _POLICIES)]
