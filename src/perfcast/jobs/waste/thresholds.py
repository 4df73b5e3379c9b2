"""Where waste begins."""

import difflib
import math
from pathlib import Path
from typing import Any

from msgspec import Struct

from perfcast.core.documents import YAML_LIMIT_BYTES, Document, read_text, read_yaml
from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.units import parse_share, parse_time_s

_MAY_PASS_ONE = ("oversubscription", "roof_tolerance")


class Thresholds(Struct, frozen=True):
    """Times are in seconds, and the rest are shares from 0 to 1."""

    shortest_job_s: float = 600.0
    """Use is judged only in jobs longer than this."""
    idle_gpu: float = 0.15
    idle_node: float = 0.05
    """Of the busiest node's work, or of the node's cores."""
    idle_cores: float = 0.5
    imbalance: float = 0.15
    stall: float = 0.1
    """Of the job's own busy level: the 95th percentile of its work."""
    shortest_stall_s: float = 600.0
    oversubscription: float = 1.2
    """The load over the node's hardware threads."""
    time_used: float = 0.1
    memory_used: float = 0.1
    least_coverage: float = 0.5
    """A node or GPU with fewer of its samples is not judged."""
    roof_tolerance: float = 0.0
    """How far a mean may pass its roof and still be believed."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            most = math.inf if name.endswith("_s") or name in _MAY_PASS_ONE else 1
            if not (0 <= (value := getattr(self, name)) <= most and math.isfinite(value)):
                step = "Write a share, like 15% or 0.15" if most == 1 else "Give zero or more"
                raise InputError(f"{name} cannot be {value:g}. {step}.")


def read_thresholds(path: StrPath) -> Thresholds:
    """Return the defaults, with what a YAML, JSON or TOML file sets: `idle_gpu: 25%`."""
    document = _toml(path) if Path(path).suffix.lower() == ".toml" else read_yaml(path)
    if not isinstance(document.value, dict | None):
        raise InputError(f"{path}: it should hold names and values. Write lines like `idle_gpu: 25%`.")
    found: dict[str, float] = {}
    for key, value in (document.value or {}).items():
        name, names = key.strip().lower().replace("-", "_"), Thresholds.__struct_fields__
        if name not in names:
            near = difflib.get_close_matches(name[:80], names, 1)
            step = f"Did you mean {near[0]}?" if near else f"Use one of {', '.join(names)}."
            raise InputError(f"{document.where(key)}: {key[:80]!r} is not a threshold. {step}")
        try:
            found[name] = _number(name, value)
            Thresholds(**found)
        except InputError as error:
            raise InputError(f"{document.where(key)}: {error}") from None
    return Thresholds(**found)


def _number(name: str, value: Any) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if abs(value) < 1e300 else math.inf
    text = str(value)[:100]
    if name.endswith("_s"):
        return parse_time_s(text)
    return parse_share(text)


def _toml(path: StrPath) -> Document:
    import tomllib

    try:
        return Document(str(path), tomllib.loads(read_text(path, YAML_LIMIT_BYTES)), {})
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not TOML: {error}. Correct it.") from None
