"""ClusterCockpit's units: `{base, prefix}`, or in older files a text such as `GF/s`."""

import re
from typing import TypeAlias

from msgspec import Struct

from perfcast.jobs.job import LOAD

_PREFIXES = {"": 1.0} | {p: 1e3**n for n, p in enumerate("kmgtpe", 1)}
_PREFIXES |= {f"{p}i": 1024.0**n for n, p in enumerate("kmgtpe", 1)}
_BASES = r"flops?/s|flops|f/s|b(?:ytes?)?/s|b(?:ytes?)?|hz|w|j|packets/s"
_SPELT = re.compile(rf"([kmgtpe]i?)??({_BASES})")
_ADDITIVE_NAMES = ("flops", "mem_bw", "mem_used", LOAD)


class _Unit(Struct, frozen=True):
    base: str = ""
    prefix: str | None = None


Unit: TypeAlias = _Unit | str | None


def _parts(unit: Unit) -> tuple[float, str]:
    """Return the size of the prefix, and the base. Raises ValueError for a prefix that is none."""
    prefix, base = ("", unit or "") if not isinstance(unit, _Unit) else (unit.prefix or "", unit.base)
    prefix, base = prefix.strip().lower(), base.replace(" ", "").lower()
    if prefix not in _PREFIXES:
        raise ValueError(f"the unit prefix {prefix[:20]!r} is not one of K, M, G, T, P and E")
    spelt = _SPELT.fullmatch(base)
    return (_PREFIXES[prefix] * _PREFIXES[spelt[1] or ""], spelt[2]) if spelt else (_PREFIXES[prefix], "")


def scale(unit: Unit) -> float:
    """Return the factor to our units: flops and bytes in billions, clocks in MHz, the rest unprefixed."""
    size, base = _parts(unit)
    return size / (1e9 if base[:1] in ("f", "b") else 1e6 if base == "hz" else 1.0)


def is_additive(metric: str, unit: Unit) -> bool:
    """Return whether a node's value is the sum of its parts', for when no cluster file says."""
    return _parts(unit)[1] not in ("", "hz") or metric.startswith(_ADDITIVE_NAMES)
