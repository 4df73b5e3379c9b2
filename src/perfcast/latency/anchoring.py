"""Relates a network's kernels under the profiler to its runs without it."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from perfcast.latency.cost_model import Anchor
from perfcast.latency.recording import Recording
from perfcast.learn.linear import Floats, fit_rates

SHORT_RUN_S = 5e-4
"""A shorter run is too unsteady, and too much the profiler's own work, to be judged by its kernels."""
_LEAST_RUNS = 32
# Disturbances only ever add time, so the anchor aims below the middle of the runs.
_QUANTILE = 0.4


def fit_anchor(kernel_s: Sequence[Sequence[float] | Floats], runs_s: Sequence[float]) -> Anchor:
    """Fit run = scale * sum of kernels - profiler's cost * their number + a fixed cost."""
    sums_s, whole_s = np.array([np.sum(each) for each in kernel_s]), np.array(runs_s)
    if len(runs_s) < _LEAST_RUNS:
        return Anchor(float(np.median(whole_s / sums_s)))
    amounts = np.column_stack([sums_s, [-len(each) for each in kernel_s], np.ones(len(runs_s))])
    rates = fit_rates(amounts, whole_s, 1 / whole_s, tolerance=0.03)
    ratios = whole_s / np.maximum(amounts @ rates, 1e-9)
    return Anchor(*(rates * np.quantile(ratios, _QUANTILE)).tolist())


def reconciled(recordings: Sequence[Recording]) -> list[Recording]:
    """Return each recording of a CPU at the faster of its two timings: its kernels', or its run's."""
    fitted = fit_anchor([each.kernel_s for each in recordings], [each.run_s for each in recordings])
    # The profiler adds a fixed cost to a CPU's kernel and no more. Any other scale comes from disturbances.
    anchor = structs.replace(fitted, scale=1.0)
    return [_at_the_faster(recording, anchor) for recording in recordings]


def _at_the_faster(recording: Recording, anchor: Anchor) -> Recording:
    profiled_s = np.array(recording.kernel_s)
    own_s = anchor.unprofiled(profiled_s)
    implied_s = anchor.run_s + float(own_s.sum())
    if recording.run_s < implied_s:
        # The profiler's own cost stays in each kernel, for the device's anchor to take out.
        excess_s = own_s * (1 - recording.run_s / implied_s)
        return structs.replace(recording, kernel_s=tuple((profiled_s - excess_s).tolist()))
    return structs.replace(recording, run_s=implied_s) if implied_s > SHORT_RUN_S else recording
