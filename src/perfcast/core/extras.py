"""Libraries that come with an extra."""

import importlib
from typing import Any

from perfcast.core.errors import PerfcastError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Return `module`, or raise an error that says how to install the `extra` that `purpose` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PerfcastError(
            f"{purpose} needs the extra '{extra}' ({error}). "
            f'In your clone of perfcast, run `pip install ".[{extra}]"`.'
        ) from None
