"""The detectors by name. A fit for anomalies learns them all. Each is imported on first use."""

from __future__ import annotations

import pkgutil

from pg_automl.common.errors import choose
from pg_automl.models.detectors.detector import Detector

DETECTORS = {
    "mahalanobis": "mahalanobis.Mahalanobis",
}


def build_detector(name: str, channels: int, summaries: int) -> Detector:
    path = DETECTORS[choose("detector", name, DETECTORS)]
    detector: Detector = pkgutil.resolve_name(f"{__name__}.{path}")(channels, summaries)
    return detector
