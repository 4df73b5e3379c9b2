"""A machine whose kernels follow a known law, so that fitting and predicting need no stopwatch."""

from functools import cache

from perfcast.latency.device import Calibration, Device, Manifest
from perfcast.latency.fitting import fit
from perfcast.latency.generate import TIME_SHARES, generate
from perfcast.latency.kernels import list_kernels
from perfcast.latency.recording import Recording, anonymous, pack
from perfcast.latency.rewrite import FUSIONS, Facts
from perfcast.measure.machine import Machine
from perfcast.measure.runtime import Runtime
from perfcast.network.inputs import Binding
from perfcast.network.shaping import shape_model
from perfcast.network.source import open_model
from perfcast.network.work import macs, moved_bytes

FACTS = Facts(8, FUSIONS)
PROFILER_S = 3e-6


def kernels_of(model, facts=FACTS, **dims):
    return list_kernels(shape_model(open_model(model), Binding.of(None, dims)), facts)


def law_s(node):
    return 1e-6 + macs(node) / 4e10 + moved_bytes(node) / 2e10


def true_time_s(model, **dims):
    return sum(law_s(kernel.node) * kernel.repeats for kernel in kernels_of(model, **dims))


@cache
def recordings():
    found = []
    for seed in range(12):
        for family in TIME_SHARES:
            nodes = tuple(anonymous(kernel.node) for kernel in kernels_of(generate(family, seed)))
            times_s = [law_s(node) for node in nodes]
            found.append(Recording(family, nodes, tuple(t + PROFILER_S for t in times_s), sum(times_s), 1e-3))
    return tuple(found)


def device_from(measured, **options):
    fitted = fit(measured, 8, **options)
    calibration = Calibration("2026-01-01", 1.0, len(measured), 0, 1e-3, fitted.held_out, ())
    manifest = Manifest(Machine.here(), Runtime.here(), FACTS, calibration, fitted.model, fitted.uncertainty)
    return Device("simulated", manifest, fitted.forest, pack(measured[:2]))


def simulated_device():
    return device_from(recordings())
