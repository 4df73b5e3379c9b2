"""Which clock pairs to measure."""

from collections.abc import Sequence

import numpy as np

from perfcast.dvfs.clocks import Clocks

_LOWEST_USEFUL_SHARE = 0.4
"""Below this share of the highest core clock, a sweep takes long and saves no energy."""


def nearest(supported: Sequence[Clocks], mem_mhz: float, core_mhz: float) -> Clocks:
    """Return the supported pair with the nearest memory clock, and then the nearest core clock."""
    return min(supported, key=lambda one: (abs(one.mem_mhz - mem_mhz), abs(one.core_mhz - core_mhz)))


def untrained_probes(supported: Sequence[Clocks], default: Clocks) -> list[Clocks]:
    """Return two pairs for the physical model: a low core clock, and a low memory clock if there is one."""
    # The lowest memory clock is often an idle state, which allows only the lowest core clocks.
    slow = [
        one for one in supported if one.mem_mhz < default.mem_mhz and one.core_mhz >= 0.9 * default.core_mhz
    ]
    second = (min(slow).mem_mhz, default.core_mhz) if slow else (default.mem_mhz, 0.8 * default.core_mhz)
    return [nearest(supported, *second), nearest(supported, default.mem_mhz, 0.6 * default.core_mhz)]


def sweep_grid(supported: Sequence[Clocks], default: Clocks, steps: int) -> list[Clocks]:
    """Return up to `steps` evenly spread core clocks at each memory clock, and the default's core clock."""
    lowest_mhz = _LOWEST_USEFUL_SHARE * max(one.core_mhz for one in supported)
    grid = set()
    for mem_mhz in {one.mem_mhz for one in supported}:
        row = [one for one in supported if one.mem_mhz == mem_mhz and one.core_mhz >= lowest_mhz]
        grid |= {row[at] for at in np.linspace(len(row) - 1, 0, min(steps, len(row))).round().astype(int)}
        grid |= {one for one in row if one.core_mhz == default.core_mhz}
    return sorted(grid)
