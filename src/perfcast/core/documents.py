"""The one reader of JSON and YAML: any encoding, within limits, with the line of each fault."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, read_bytes
from perfcast.core.text import decode_text

Keys: TypeAlias = tuple[str | int, ...]

JSON_LIMIT_BYTES = 64_000_000
YAML_LIMIT_BYTES = 2_000_000
MOST_YAML_VALUES = 200_000
"""Counted with aliases expanded."""
DEEPEST_YAML = 50
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,40}")
_FLOAT = re.compile(r"[-+]?(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def read_text(path: StrPath, limit_bytes: int) -> str:
    """Return the text in `path`, whatever its encoding and line ends, gzipped or not."""
    return decode_text(read_bytes(path, limit_bytes), str(path))


def read_json(path: StrPath, schema: Any, what: str, limit_bytes: int = JSON_LIMIT_BYTES) -> Any:
    """Return the JSON in `path` as the msgspec type `schema`. `what` names it in messages: `a plan`."""
    return parse_json(read_text(path, limit_bytes), str(path), schema, what)


def parse_json(text: str, source: str, schema: Any, what: str) -> Any:
    """Return the JSON in `text` as the msgspec type `schema`."""
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: this is not {what}: {str(error)[:300]}. Correct it.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        at = re.search(r"\(byte (\d+)\)", str(error))
        line = text.encode(errors="replace")[: int(at[1])].count(b"\n") + 1 if at else text.count("\n") + 1
        raise InputError(f"{source}, line {line}: {error}. It should be {what}, in JSON.") from None
    except RecursionError:
        raise InputError(f"{source}: it is nested far deeper than {what} is. Check the file.") from None


class Document(Struct, frozen=True):
    """Plain values from YAML, and the line of each. Keys are text."""

    source: str
    value: Any
    lines: Mapping[Keys, int]

    def where(self, *keys: str | int) -> str:
        """Return the file and the line of the value at `keys`, or of its nearest parent."""
        known = next((keys[:n] for n in range(len(keys), 0, -1) if keys[:n] in self.lines), None)
        return self.source if known is None else f"{self.source}, line {self.lines[known]}"


def read_yaml(
    path: StrPath, limit_bytes: int = YAML_LIMIT_BYTES, repeatable: Collection[str] = ()
) -> Document:
    """Return the YAML in `path`. Tags construct nothing; `1e9` is a number and `no` is text.

    A key that is given twice is refused, unless it is `repeatable`: then the last stands.
    """
    return parse_yaml(read_text(path, limit_bytes), str(path), repeatable)


def parse_yaml(text: str, source: str, repeatable: Collection[str] = ()) -> Document:
    """Return the first YAML document in `text`."""
    import yaml

    spaced = text.replace("\u00a0", " ").expandtabs(2)  # as pasted from a web page, or typed with tabs
    composer = _Composer(
        source, yaml.parse(spaced, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), repeatable
    )
    try:
        first = next((event for event in composer.events if isinstance(event, yaml.NodeEvent)), None)
        return Document(source, None if first is None else composer.value(first, ()), composer.lines)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Indent with spaces, not tabs" if "\n\t" in text else "Correct it"
        raise InputError(f"{source}, line {line}: this is not YAML: {error.problem}. {advice}.") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{source}: this is not YAML: {' '.join(str(error).split())[:200]}.") from None


class _Composer:
    """Builds values from the parser's events, so that a limit stops the reading at once."""

    def __init__(self, source: str, events: Iterator[Any], repeatable: Collection[str]) -> None:
        self.source, self.events, self._repeatable = source, events, repeatable
        self.lines: dict[Keys, int] = {}
        self._anchored: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def _refuse(self, event: Any, why: str) -> InputError:
        return InputError(f"{self.source}, line {event.start_mark.line + 1}: {why}")

    def value(self, event: Any, keys: Keys) -> Any:
        kind, before = type(event).__name__, self._count
        self.lines.setdefault(keys, event.start_mark.line + 1)
        if len(keys) > DEEPEST_YAML:
            raise self._refuse(event, f"it is nested past the limit of {DEEPEST_YAML} levels. Flatten it.")
        if kind == "AliasEvent" and event.anchor not in self._anchored:
            raise self._refuse(event, f"*{event.anchor} names nothing that ends before it. Define it first.")
        self._count += self._anchored[event.anchor][1] if kind == "AliasEvent" else 1
        if self._count > MOST_YAML_VALUES:
            raise self._refuse(
                event, f"it expands past the limit of {MOST_YAML_VALUES:,} values. Shorten it."
            )
        if kind == "AliasEvent":
            return self._anchored[event.anchor][0]
        if kind == "ScalarEvent":
            value = event.value if event.style else _plain(event.value)
        elif kind == "SequenceStartEvent":
            value = [self.value(item, (*keys, at)) for at, item in enumerate(self._members())]
        else:
            value = self._mapping(keys)
        if event.anchor:
            self._anchored[event.anchor] = value, self._count - before
        return value

    def _members(self) -> Iterator[Any]:
        while not type(event := next(self.events)).__name__.endswith("EndEvent"):
            yield event

    def _mapping(self, keys: Keys) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key in self._members():
            if type(key).__name__ != "ScalarEvent":
                raise self._refuse(key, "a key must be a word or a number. Correct it.")
            if key.value in own and key.value not in self._repeatable:
                raise self._refuse(key, f"{key.value[:80]!r} is given twice. Give it once.")
            self.lines[*keys, key.value] = key.start_mark.line + 1
            own[key.value] = self.value(next(self.events), (*keys, key.value))
        merged = own.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise InputError(f"{self.source}, line {self.lines[*keys, '<<']}: only keys can be merged.")
            own = base | own
        return own


def _plain(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text.replace("_", "")) if len(text) < 100 and _FLOAT.fullmatch(text) else text
