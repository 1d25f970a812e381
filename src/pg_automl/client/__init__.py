"""pg_automl from Python. Importing this does not import torch."""

from pg_automl.client.automl import AutoML, Compiled, Fit, Promotion, Rung
from pg_automl.client.database import Rows
from pg_automl.client.notebook import Report
from pg_automl.client.outside.service import Service
from pg_automl.client.search import LeaderboardRow, Progress
from pg_automl.common.errors import AutomlError

__all__ = [
    "AutoML",
    "AutomlError",
    "Compiled",
    "Fit",
    "LeaderboardRow",
    "Progress",
    "Promotion",
    "Report",
    "Rows",
    "Rung",
    "Service",
]
