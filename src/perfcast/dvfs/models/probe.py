"""The probe model: a few measured runs give the whole surface."""

from collections.abc import Sequence

import numpy as np

from perfcast.dvfs.models.library import Library
from perfcast.dvfs.models.regression import fit_ridge, regress
from perfcast.dvfs.models.surface import Surface, percent_errors
from perfcast.learn.linear import Floats

_MOST_CANDIDATES = 64
_SWAPS = 2


def _features(library: Library, columns: Sequence[int]) -> Floats:
    return np.column_stack(
        [library.surfaces[:, :, list(columns)].reshape(len(library), -1), library.log_power_w]
    )


def from_probes(
    library: Library, columns: Sequence[int], measured: Floats, default_power_w: float
) -> Surface:
    """Return the surface of a program whose log ratios in `columns` are `measured`."""
    return regress(
        "probe", library, _features(library, columns), np.append(measured, np.log(default_power_w))
    )


def choose_probes(library: Library, default: int) -> list[tuple[int, ...]]:
    """Return the best column to add to the default run, then the best two, by held-out error."""
    count = library.surfaces.shape[2]
    spread = np.unique(np.linspace(0, count - 1, _MOST_CANDIDATES).round().astype(int))
    # A fine grid is judged on a spread of its pairs: their neighbours tell the same story.
    library = Library(
        library.surfaces[:, :, spread],
        *(library.log_power_w, library.families),
        library.ptx,
        library.counters,
    )
    candidates = [at for at, column in enumerate(spread) if column != default]
    weights = library.weights()

    def loss(columns: tuple[int, ...]) -> float:
        errors = fit_ridge(_features(library, columns), library).held_out
        errors[:, :, list(columns)] = 0
        return float((weights @ percent_errors(errors)).sum())

    def best_beside(*kept: int) -> int:
        return min((one for one in candidates if one not in kept), key=lambda one: loss((*kept, one)))

    chosen: list[tuple[int, ...]] = [(best_beside(),)]
    if len(candidates) > 1:
        pair = (chosen[0][0], best_beside(*chosen[0]))
        for _ in range(_SWAPS):
            pair = (pair[1], best_beside(pair[1]))
        chosen.append(tuple(sorted(pair)))
    return [tuple(int(spread[at]) for at in columns) for columns in chosen]
