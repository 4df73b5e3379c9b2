"""How much memory a timing may take."""

import os
import re
from contextlib import suppress
from pathlib import Path

_ASSUMED_BYTES = 4 << 30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    """Return the least of the machine's memory, what is free of it, and a container's limit."""
    found = []
    with suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        if free := re.search(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text()):
            found.append(int(free[1]) * 1024)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # without a limit the file says `max`
            found.append(int(Path(path).read_text()))
    return min((size for size in found if size > 0), default=_ASSUMED_BYTES)
