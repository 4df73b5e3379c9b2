"""Linear cost models whose rates cannot be negative, so that they extrapolate sanely."""

from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

_ROUNDS = 4


def single_threaded() -> AbstractContextManager[object]:
    """Return a context for many small fits: on a busy machine, threads only wait for each other."""
    import scipy.optimize  # noqa: F401 (its own BLAS must be loaded to be limited)
    from threadpoolctl import threadpool_limits

    limits: AbstractContextManager[object] = threadpool_limits(1)
    return limits


def fit_rates(
    amounts: Floats, costs: Floats, weights: Floats, *, tolerance: float = 0.1, priors: Floats | None = None
) -> Floats:
    """Return the non-negative rates for which `amounts @ rates` is nearest `costs`.

    Each residual is multiplied by its weight. Rows that are off by more than `tolerance` of their cost
    count for less and less (Huber's loss), so that a disturbed timing does not bend the fit.
    Each row of `priors` is a mix of rates that is pulled towards zero.
    """
    from scipy.optimize import nnls

    damping = np.ones(len(costs))
    rates = np.zeros(amounts.shape[1])
    for _ in range(_ROUNDS):
        scaled = np.column_stack([amounts, costs]) * (weights * damping)[:, None]
        if priors is not None:
            scaled = np.vstack([scaled, np.pad(priors, ((0, 0), (0, 1)))])
        norms = np.maximum(np.linalg.norm(scaled, axis=0), 1e-300)
        # The triangular factor poses the same problem with as many rows as columns.
        small = np.asarray(np.linalg.qr(scaled / norms, mode="r"))
        rates = nnls(small[:, :-1], small[:, -1], maxiter=100 * len(norms))[0] * norms[-1] / norms[:-1]
        errors = np.abs(amounts @ rates - costs) / np.maximum(costs, 1e-300)
        damping = np.sqrt(tolerance / np.maximum(errors, tolerance))
    return rates
