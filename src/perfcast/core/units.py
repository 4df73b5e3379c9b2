"""Quantities as people type and read them."""

import math
import re
from collections.abc import Callable, Sequence

from perfcast.core.errors import InputError

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_SECONDS |= {"m": 60.0, "min": 60.0, "h": 3600.0}
_PREFIXES = {"": 1.0} | {
    p + i: (1024.0 if i else 1e3) ** n for n, p in enumerate("kmgt", 1) for i in ("", "i")
}
_BYTES = {prefix + unit: size for prefix, size in _PREFIXES.items() for unit in ("", "b")}
_LARGEST_SIZE_BYTES = 1e17
_WATTS = {"": 1.0, "w": 1.0, "mw": 1e-3, "kw": 1e3}
_QUANTITY = re.compile(r"\s*((?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?)\s*(\D*?)\s*")


def _quantity(text: str, unit_size: Callable[[str], float | None]) -> float:
    """Return the number times its unit's size, or NaN. `1,000` could be one or a thousand, so it is NaN."""
    match = _QUANTITY.fullmatch(text[:100])
    size = unit_size(match[2]) if match else None
    if match is None or size is None or len(text) > 100 or re.fullmatch(r"[1-9]\d{0,2},\d{3}", match[1]):
        return math.nan
    return float(match[1].replace(",", ".")) * size


def _positive(value: float, text: str, what: str, examples: str) -> float:
    if not 0 < value < math.inf:
        raise InputError(f"{text!r} is not {what} above zero. Write it like {examples}.")
    return value


def parse_time_s(text: str) -> float:
    """Return the seconds in `20ms`, `1.5 s` or `3m`. A bare number is seconds."""
    time_s = _quantity(text, lambda unit: _SECONDS.get(unit.lower() or "s"))
    return _positive(time_s, text, "a time", "500us, 20ms, 30s or 3m")


def parse_size_bytes(text: str) -> int:
    """Return the bytes in `4GiB` or `500MB`. A bare number is bytes."""
    size = _quantity(text, lambda unit: _BYTES.get(unit.lower()))
    if size > _LARGEST_SIZE_BYTES:
        raise InputError(
            f"{text!r} is over the limit of {format_bytes(_LARGEST_SIZE_BYTES)}. Give a smaller size."
        )
    return math.ceil(_positive(size, text, "a size", "500MB or 4GiB") - 1e-6)


def parse_bytes_per_s(text: str) -> float:
    """Return the bytes a second in `100Mbit`, `1Gbps` or `12MB/s`. A small `b` is a bit."""

    def unit_size(unit: str) -> float | None:
        match = re.fullmatch(r"((?i:[kmgt]i?)?)((?i:bits?|bytes?)|b|B)(?i:/s|ps)?", unit)
        if match is None:
            return None
        is_bytes = match[2] == "B" or match[2].lower().startswith("byte")
        return _PREFIXES[match[1].lower()] / (1 if is_bytes else 8)

    return _positive(_quantity(text, unit_size), text, "a bandwidth", "100Mbit, 1Gbit or 12MB/s")


def parse_operations_per_s(text: str) -> float:
    """Return the operations a second in `12GFLOPS` or `2 TOPS`."""

    def unit_size(unit: str) -> float | None:
        match = re.fullmatch(r"([kmgt]?)(?:fl)?op(?:s|/s|s/s)", unit.lower())
        return _PREFIXES[match[1]] if match else None

    return _positive(_quantity(text, unit_size), text, "a rate", "12GFLOPS or 2TOPS")


def parse_power_w(text: str) -> float:
    """Return the watts in `150W` or `800mW`. A bare number is watts."""
    return _positive(_quantity(text, lambda unit: _WATTS.get(unit.lower())), text, "a power", "150W or 800mW")


def parse_share(text: str) -> float:
    """Return 0.2 for `20%` or `0.2`. Without `%`, one or more is refused: `10` would mean 1000%."""
    share = _quantity(text, {"%": 0.01, "": 1.0}.get)
    if not 0 <= share < (math.inf if "%" in text else 1):
        raise InputError(f"{text!r} is not a share. Write it like 20% or 0.2.")
    return round(share, 14)


def _scaled(value: float, steps: Sequence[tuple[float, str]]) -> str:
    size, unit = next((step for step in steps if abs(value) >= step[0] * 0.9995), steps[-1])
    scaled = value / size
    return f"{scaled:.0f} {unit}".strip() if abs(scaled) >= 99.95 else f"{scaled:.3g} {unit}".strip()


def format_time(time_s: float) -> str:
    """Return `time_s` with three significant digits, such as `12.3 ms`."""
    return _scaled(time_s, ((1.0, "s"), (1e-3, "ms"), (1e-6, "us")))


def format_bytes(size_bytes: float) -> str:
    """Return `size_bytes` in decimal units, such as `46.7 MB`."""
    return _scaled(size_bytes, ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")))


def format_energy(energy_j: float) -> str:
    """Return `energy_j` with three significant digits, such as `4.21 mJ`."""
    return _scaled(
        energy_j, ((1e3, "kJ"), (1.0, "J"), (1e-3, "mJ"), (1e-6, "uJ"), (1e-9, "nJ"), (1e-12, "pJ"))
    )


def format_bandwidth(bytes_per_s: float) -> str:
    """Return `bytes_per_s` as links are sold, such as `100 Mbit/s`."""
    return _scaled(8 * bytes_per_s, ((1e9, "Gbit/s"), (1e6, "Mbit/s"), (1e3, "kbit/s"), (1.0, "bit/s")))


def format_count(count: float) -> str:
    """Return `count` with a metric prefix, such as `1.81 G`."""
    return _scaled(count, ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, "")))


def format_shape(shape: Sequence[int | str]) -> str:
    """Return `shape` as it is typed: `1x3x224x224`."""
    return "x".join(map(str, shape)) or "scalar"


def plural(count: int, noun: str) -> str:
    """Return `1 thread` or `2 threads`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
