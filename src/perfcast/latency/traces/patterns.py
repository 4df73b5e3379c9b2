"""The patterns that find lanes and events in a TensorFlow timeline, under PerfNet's names."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from perfcast.core.errors import InputError

Patterns: TypeAlias = Mapping[str, re.Pattern[str]]

_LANES = {
    "all_compute": r"stream:all Compute",
    "memcpy": r"memcpy Compute",
    "replica_cpu": r"cpu:\d+ Compute",
}
_EVENTS = {
    "compute_transpose_in": "TransposeNHWCToNCHW",
    "compute_transpose_out": "TransposeNCHWToNHWC",
    "input_copy": "inputs",
    "output_copy": "edge_",
    "memcpyH2D": "(?i)MEMCPY(HtoD|H2D)",
    "memcpyD2H": "(?i)MEMCPY(DtoH|D2H)",
    "retval": "retval",
    "first_calculate": "sub",
    "last_calculate": "Neg",
    "trt_engine": "TRTEngineOp",
    "trt_transpose_in": "NWith",
}


def compile_patterns(overrides: Mapping[str, str]) -> Patterns:
    """Return every pattern, with `overrides` in place of the defaults. Lanes match in any case."""
    texts = _LANES | _EVENTS
    names = {name.lower(): name for name in texts}
    for typed, text in overrides.items():
        name = names.get(typed.strip(" -").replace("-", "_").lower())
        if name is None:
            raise InputError(f"There is no pattern named {typed!r}. Choose from {', '.join(texts)}.")
        if not text:
            raise InputError(f"The pattern {name} is empty. Give a regular expression, like {texts[name]!r}.")
        texts[name] = text
    return {name: _compile(name, text) for name, text in texts.items()}


def _compile(name: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE if name in _LANES else 0)
    except (re.error, OverflowError) as error:
        raise InputError(
            f"The pattern {name}={text} is not a regular expression: {error}. "
            "Put a backslash before a sign that stands for itself."
        ) from None
