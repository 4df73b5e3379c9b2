"""Learns this machine by timing generated networks."""

import importlib
import itertools
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from perfcast.core.errors import InputError, PerfcastError
from perfcast.core.interrupts import uninterrupted
from perfcast.core.units import format_time, plural
from perfcast.core.values import Progress
from perfcast.latency.bench import loaded, runtime_kernels
from perfcast.latency.device import Calibration, Device, Manifest
from perfcast.latency.fitting import fit
from perfcast.latency.generate import TIME_SHARES, generate
from perfcast.latency.probing import detect_facts
from perfcast.latency.recording import Recording, anonymous, pack, steadied, usual_reference_s
from perfcast.latency.reference import speedometer
from perfcast.learn.trees import require_booster
from perfcast.measure.machine import Machine
from perfcast.measure.profile import ProfiledKernel, without_contention
from perfcast.measure.runtime import CPU, Runtime
from perfcast.network.graph import Node
from perfcast.network.source import open_model

LONGEST_BUDGET_S = 3600.0
_PROFILED_RUNS = 3
_REFERENCE_RUNS = 4
# Networks shrink on a slow machine or a small budget, so that one takes about this long to build and time.
_STEP_S = 0.2
_LEAST_NETWORKS_WANTED = 200
# Fitting takes about this long for each second spent measuring, however fast the machine is.
_FITTING_SHARE = 0.05


def calibrate(
    budget_s: float = 180.0, *, threads: int = 1, provider: str = CPU, progress: Progress | None = None
) -> Device:
    """Return a device for this machine, learnt within about `budget_s`. Ctrl+C keeps what was measured."""
    if not 0 < budget_s <= LONGEST_BUDGET_S:
        raise InputError(f"A budget of {format_time(budget_s)} cannot be used. Give up to 1h; 3m is enough.")
    start = time.perf_counter()
    runtime = Runtime.here(provider, threads)
    notices = []
    try:
        require_booster()
    except PerfcastError as error:
        notices.append(f"{error} The device is linear only, and a little less accurate.")
    boost = not notices
    importlib.import_module("scipy.optimize")  # now, so that the time it takes comes out of the budget
    facts = detect_facts(runtime)
    recorder = _Recorder(runtime, min(_STEP_S, budget_s / _LEAST_NETWORKS_WANTED))
    deadline = start + budget_s * (1 - _FITTING_SHARE)
    try:
        recorder.record_until(
            deadline, lambda: progress and progress((time.perf_counter() - start) / budget_s)
        )
    except KeyboardInterrupt:
        if not recorder.recordings:
            raise
        notices.append(f"Calibration was interrupted after {plural(len(recorder.recordings), 'network')}.")
    recordings = recorder.recordings
    # On one thread, waiting was measured and taken out. On several, it only shows as a slower timing.
    reconcile = threads > 1 and runtime.provider == CPU
    with uninterrupted():
        fitted = fit(recordings, facts.channel_block, reconcile=reconcile, boost=boost)
        packed = pack(recordings)
    calibration = Calibration(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        duration_s=time.perf_counter() - start,
        networks=len(recordings),
        kernels=sum(len(recording.nodes) for recording in recordings),
        reference_s=usual_reference_s(recordings),
        held_out=fitted.held_out,
        notices=(*notices, *recorder.doubts()),
    )
    manifest = Manifest(Machine.here(), runtime, facts, calibration, fitted.model, fitted.uncertainty)
    return Device("unsaved", manifest, fitted.forest, packed)


class _Recorder:
    """Times one generated network after another, with the reference between them."""

    def __init__(self, runtime: Runtime, step_s: float) -> None:
        self._runtime = runtime
        self._step_s = step_s
        self._waits: list[float] = []
        self._refusals: list[str] = []
        self.recordings: list[Recording] = []

    def record_until(self, deadline: float, tick: Callable[[], object]) -> None:
        spent_s = dict.fromkeys(TIME_SHARES, 0.0)
        effort = 0.3
        with speedometer(self._runtime) as reference_s:
            before_s = reference_s(_REFERENCE_RUNS)
            for seed in itertools.count():
                start = time.perf_counter()
                if start > deadline and self.recordings:
                    return
                if len(self._refusals) > 2 * len(TIME_SHARES) and not self.recordings:
                    raise PerfcastError(f"No generated network could be timed. {self._refusals[0]}")
                family = min(spent_s, key=lambda name: spent_s[name] / TIME_SHARES[name])
                try:
                    nodes, kernel_s, run_s = self._time(family, seed, effort)
                except InputError as error:
                    self._refusals.append(str(error))
                else:
                    after_s = reference_s(_REFERENCE_RUNS)
                    self.recordings.append(
                        Recording(family, nodes, kernel_s, run_s, (before_s + after_s) / 2)
                    )
                    before_s = after_s
                step_s = time.perf_counter() - start
                spent_s[family] += step_s
                effort = min(max(effort * math.exp(0.1 * max(1 - step_s / self._step_s, -5)), 0.02), 1.0)
                tick()

    def _time(
        self, family: str, seed: int, effort: float
    ) -> tuple[tuple[Node, ...], tuple[float, ...], float]:
        source = open_model(generate(family, seed, effort))
        with loaded(source, self._runtime, profile=True, keep_graph=True) as (session, _):
            # The second run lays memory out anew, so it is no faster than the first.
            profiled = session.time(1 + _PROFILED_RUNS, 3 + _PROFILED_RUNS, 0.02)
            kernels = session.end_profile()
            plain = session.time(3, 12, 0.02)
            nodes = _in_profile_order(runtime_kernels(session), kernels)
        self._waits.append(plain.wall_per_cpu or 1.0)
        times_s = without_contention([min(kernel.times_s) for kernel in kernels], profiled.best_s)
        return tuple(map(anonymous, nodes)), tuple(times_s), plain.best_s

    def doubts(self) -> list[str]:
        """Return what went less than well."""
        found = []
        count = len(self.recordings)
        if (busy := sum(wait > 1.1 for wait in self._waits)) > count / 10:
            found.append(f"The machine was busy during {busy / len(self._waits):.0%} of the calibration.")
        if (dropped := count - len(steadied(self.recordings))) > count / 10:
            found.append(f"The machine's speed drifted, so {dropped} of {count} networks were set aside.")
        if self._refusals:
            found.append(f"{plural(len(self._refusals), 'network')} could not be timed. {self._refusals[0]}")
        return found


def _in_profile_order(nodes: list[Node], kernels: list[ProfiledKernel]) -> list[Node]:
    """Pair by name; the kernels that the runtime made without a name pair by operator and shape."""

    def fits(node: Node, kernel: ProfiledKernel) -> bool:
        padded_unseen = node.op == "ReorderInput"
        return node.op == kernel.op and (padded_unseen or node.outputs[0].shape == kernel.output_shapes[0])

    by_name = {node.name: node for node in nodes}
    named = [by_name[k.name] if k.name in by_name and fits(by_name[k.name], k) else None for k in kernels]
    taken = set(named)
    left = [node for node in nodes if node not in taken]
    paired = []
    for kernel, node in zip(kernels, named, strict=True):
        if node is None:
            if (node := next((other for other in left if fits(other, kernel)), None)) is None:
                raise InputError(f"The profile has a kernel, {kernel.op}, that the runtime's graph lacks.")
            left.remove(node)
        paired.append(node)
    return paired
