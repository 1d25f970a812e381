"""The detectors by name, which are the methods of the family `detector`.

Each is imported on first use.
"""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from pg_automl.common.errors import choose

if TYPE_CHECKING:
    from pg_automl.models.detectors.detector import Detector

DETECTORS = {
    "components": "components.PrincipalComponents",
    "prototypes": "prototypes.Prototypes",
    "moments": "moments.Moments",
    "autoregression": "autoregression.Autoregression",
    "isolation": "isolation.IsolationForest",
    "autoencoder": "autoencoder.WindowAutoencoder",
}


def detector_named(name: str) -> type[Detector]:
    path = DETECTORS[choose("detector", name, DETECTORS)]
    detector: type[Detector] = pkgutil.resolve_name(f"{__name__}.{path}")
    return detector
