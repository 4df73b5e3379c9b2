"""The training programs, as the models see them."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from perfcast.dvfs.clocks import Clocks
from perfcast.dvfs.ptx.features import ptx_features
from perfcast.dvfs.sweeps.values import Program, log_ratios
from perfcast.learn.linear import Floats

Integers: TypeAlias = NDArray[np.int64]

_SIZES_IN_NAME = re.compile(r"(?:[_\-. =]\d++[a-z]?)++(?=$|[_ ])")
_FEWEST_FAMILIES = 5
_ALIKE = 0.5
"""Surfaces count as alike within this share of the typical distance from the average."""


class Library(Struct, frozen=True):
    """One row for each program. `ptx` and `counters` have no columns where some program lacks them."""

    surfaces: Floats
    """Log ratios: programs, then time and power, then clock pairs."""
    log_power_w: Floats
    families: Integers
    """Near copies of one program share a number, and are held out together."""
    ptx: Floats
    counters: Floats

    def __len__(self) -> int:
        return len(self.surfaces)

    def rows(self, kept: NDArray[np.bool_]) -> "Library":
        return Library(*(getattr(self, name)[kept] for name in self.__struct_fields__))

    def average(self) -> Floats:
        """Return the average curve: the mean of the ratios."""
        curve: Floats = np.log(np.exp(self.surfaces).mean(axis=0))
        return curve

    def weights(self) -> Floats:
        """Return weights that give each kind of behaviour an equal say, however many programs show it.

        A suite of microbenchmarks is made to span what programs do, not to be a sample of them.
        """
        flat = self.surfaces.reshape(len(self), -1)
        flat = flat - flat.mean(axis=0)
        reach = _ALIKE * np.linalg.norm(flat, axis=1).mean() + 1e-9
        weights = 1 / np.exp(-squared_distances(flat, flat) / (2 * reach**2)).sum(axis=1).clip(1)
        return np.asarray(weights / weights.sum())


def squared_distances(rows: Floats, others: Floats) -> Floats:
    """Return the squared distance from each of `rows` to each of `others`."""
    squares: Floats = (rows**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * rows @ others.T
    return squares.clip(0)


def build_library(programs: Sequence[Program], default: Clocks, counters: Sequence[str]) -> Library:
    """Return the library of `programs`, each of which has every counter."""
    has_ptx = all(program.kernels for program in programs)
    return Library(
        np.array([log_ratios(program.runs, program.at(default)) for program in programs]),
        np.log([program.at(default).power_w for program in programs]),
        families_of(programs),
        np.array([ptx_features(program.kernels) if has_ptx else () for program in programs], float),
        np.array([[program.counters[name] for name in counters] for program in programs], float),
    )


def families_of(programs: Sequence[Program]) -> Integers:
    """Return a number for each program. Those with the same code, or names such as `add_4` and `add_16`,
    share one; unless that leaves too few to hold out in turn."""
    stems = [_SIZES_IN_NAME.sub("", program.name.casefold()) for program in programs]
    codes = [b"/".join(one.tobytes() for one in program.kernels) or at for at, program in enumerate(programs)]
    for keyings in ((stems, codes), (codes,)):
        families = np.arange(len(programs))
        for keys in keyings:
            first: dict[object, int] = {}
            for at, key in enumerate(keys):
                families[families == families[at]] = families[first.setdefault(key, at)]
        if len(set(families)) >= _FEWEST_FAMILIES and 2 * np.bincount(families).max() <= len(programs):
            return np.unique(families, return_inverse=True)[1].astype(np.int64)
    return np.arange(len(programs), dtype=np.int64)
