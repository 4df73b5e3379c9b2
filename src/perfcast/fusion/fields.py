"""Checked access to the values of a YAML file. Every refusal names the line."""

import difflib
import re
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import Struct

from perfcast.core.documents import Document, Keys
from perfcast.core.errors import InputError

LARGEST = 2**31


class Field(Struct, frozen=True):
    """One value of a document, and the keys that lead to it."""

    document: Document
    value: Any
    keys: Keys = ()

    def refuse(self, why: str) -> InputError:
        """Return the error that says `why`, after the file and the line."""
        return InputError(f"{self.document.where(*self.keys)}: {why}")

    @property
    def label(self) -> str:
        named = [key for key in self.keys if isinstance(key, str)]
        return repr(named[-1][:80]) if named else "the file"

    def _wrong(self, wanted: str) -> InputError:
        kinds = {dict: "a set of keys", list: "a list", type(None): "empty"}
        given = kinds.get(type(self.value)) or repr(self.value)[:60]
        return self.refuse(f"{self.label} is {given}. Give {wanted}.")

    def entries(self) -> Iterator[tuple[str, "Field"]]:
        """Yield each key with its value."""
        if not isinstance(self.value, dict):
            raise self._wrong("keys with values")
        for key, value in self.value.items():
            yield key, Field(self.document, value, (*self.keys, key))

    def record(self, required: Collection[str], optional: Collection[str] = ()) -> dict[str, "Field"]:
        """Return the values by key, in the file's order. Letter case is free; unknown keys are refused."""
        known = {key.lower(): key for key in (*required, *optional)}
        found: dict[str, Field] = {}
        for key, field in self.entries():
            if key.lower() not in known:
                near = difflib.get_close_matches(key[:80].lower(), known, 1)
                advice = f"Did you mean {known[near[0]]!r}?" if near else f"Use {', '.join(known.values())}."
                raise field.refuse(f"{key[:80]!r} is not a key of {self.label}. {advice}")
            if found.setdefault(known[key.lower()], field) is not field:
                raise field.refuse(f"{key!r} is given twice. Give it once.")
        if missing := [key for key in required if key not in found]:
            raise self.refuse(f"{self.label} lacks the key {missing[0]!r}. Add it.")
        return found

    def members(self, least: int, most: int) -> list["Field"]:
        """Return the items of a list."""
        count = f"{least}" if least == most else f"{least} to {most:,}"
        if not isinstance(self.value, list):
            raise self._wrong(f"a list of {count} items")
        if not least <= len(self.value) <= most:
            raise self.refuse(f"{self.label} has {len(self.value):,} items. Give {count}.")
        return [Field(self.document, item, (*self.keys, at)) for at, item in enumerate(self.value)]

    def number(self, least: float = 0, most: float = LARGEST, what: str = "a number") -> float:
        """Return a number within bounds. It may be quoted."""
        value = self.value
        if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,30}(\.[0-9]{1,30})?\s*", value):
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
            raise self._wrong(f"{what} from {least:,} to {most:,}")
        return float(value)

    def whole(self, least: int = 1, most: int = LARGEST) -> int:
        """Return a whole number within bounds."""
        value = self.number(least, most, "a whole number")
        if not value.is_integer():
            raise self._wrong("a whole number")
        return int(value)

    def text(self) -> str:
        """Return a name."""
        if isinstance(self.value, dict | list | None) or not 0 < len(str(self.value).strip()) <= 200:
            raise self._wrong("a name of up to 200 characters")
        return str(self.value).strip()

    def choice(self, choices: Collection[str]) -> str:
        """Return one of `choices`, whatever its letter case."""
        for choice in choices:
            if choice.lower() == str(self.value).strip().lower():
                return choice
        raise self._wrong(f"one of {', '.join(choices)}")
