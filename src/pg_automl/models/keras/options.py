"""Reading the `config` of a layer, an initializer or a regularizer, which may hold anything."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.common.errors import InvalidParameter, NotSupported, shown
from pg_automl.hyperparameters.parameters import Parameter


def class_and_config(what: str, entry: Any) -> tuple[str, Any]:
    """Return the two halves of a serialised Keras object. A bare name stands for its defaults."""
    if isinstance(entry, str):
        return entry, {}
    if not isinstance(entry, Mapping) or not isinstance(entry.get("class_name"), str):
        raise InvalidParameter(f"{what} must be an object with a class_name, not {shown(entry)}")
    return entry["class_name"], entry.get("config") or {}


class Options:
    """Remembers what was read, so that `finish` can refuse an option that nothing acts on."""

    def __init__(self, owner: str, values: Any, keras2: bool = False) -> None:
        if not isinstance(values, Mapping):
            raise InvalidParameter(f"the config of {owner} must be an object, not {shown(values)}")
        self.owner = owner
        self.keras2 = keras2
        """Written by Keras 2, where a few names and defaults mean something else."""
        self._values = values
        self._read: set[str] = set()

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        value = self._values.get(key)
        return default if value is None else value

    def is_null(self, key: str) -> bool:
        """Given as null, where that differs from being left out."""
        return key in self._values and self.get(key) is None

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def whole(self, key: str, default: int | None = None, low: int = 1) -> int:
        return self._checked(key, self.get(key, default), Parameter(int, low=low))

    def number(
        self, key: str, default: float, low: float | None = None, high: float | None = None
    ) -> float:
        value = self.get(key, default)
        if isinstance(value, Mapping):  # Keras 2 writes some numbers as numpy scalars
            inner = value.get("config")
            value = (inner if isinstance(inner, Mapping) else value).get("value", value)
        return self._checked(key, value, Parameter(float, low=low, high=high))

    def flag(self, key: str, default: bool) -> bool:
        return self._checked(key, self.get(key, default), Parameter(bool))

    def choice(self, key: str, *choices: str) -> str:
        """Return one of `choices`, by default the first."""
        return self._checked(key, self.get(key, choices[0]), Parameter(str, choices=choices))

    def wholes(
        self, key: str, count: int | None = None, default: Any = None, low: int = 1
    ) -> tuple[int, ...]:
        """Return a list of whole numbers; a single number stands for `count` of itself."""
        values = self.get(key, default)
        if isinstance(values, Mapping) and values.get("class_name") == "__tuple__":
            values = values.get("items", values.get("config"))
        if not isinstance(values, list | tuple):
            values = [values] * (count or 1)
        if count and len(values) != count:
            raise self.invalid(f"{key} must have {count} values, not {shown(values)}")
        return tuple(self._checked(key, value, Parameter(int, low=low)) for value in values)

    def invalid(self, problem: str, hint: str | None = None) -> InvalidParameter:
        return InvalidParameter(f"{self.owner}: {problem}", hint)

    def finish(self) -> None:
        for key, value in self._values.items():
            if value and key not in self._read:
                raise NotSupported(
                    f"{self.owner}: option {shown(key)} is not supported (it is {shown(value)})",
                    "Remove the option from the layer, and export the JSON again.",
                )

    def _checked(self, key: str, value: Any, parameter: Parameter) -> Any:
        if value is None:
            raise self.invalid(f"{key} is missing")
        try:
            return parameter.check(key, value)
        except InvalidParameter as error:
            raise self.invalid(error.message, error.hint) from None
