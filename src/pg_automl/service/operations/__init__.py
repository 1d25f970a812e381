"""The requests that the service answers, by topic. Importing a module registers its own."""

from pg_automl.service.operations import (
    compiling,
    control,
    fitting,
    predicting,
    searching,
    serving,
    supplying,
    transfer,
    understanding,
)

__all__ = [
    "compiling",
    "control",
    "fitting",
    "predicting",
    "searching",
    "serving",
    "supplying",
    "transfer",
    "understanding",
]
