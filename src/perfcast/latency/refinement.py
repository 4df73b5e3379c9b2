"""Times the kernels that a device is unsure of, one by one, and adds them to it."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from perfcast.core.errors import InputError
from perfcast.core.values import Progress
from perfcast.latency.bench import loaded
from perfcast.latency.catalog import DeviceLike, load_calibrated
from perfcast.latency.device import Device
from perfcast.latency.kernels import Kernel, list_kernels
from perfcast.latency.prediction import DOUBTFUL, price_kernels, signature
from perfcast.measure.machine import Machine
from perfcast.measure.profile import without_contention
from perfcast.measure.runtime import Runtime
from perfcast.network.inputs import Binding
from perfcast.network.lone import lone_model
from perfcast.network.shaping import shape_model
from perfcast.network.source import ModelLike, Source, open_model

NOT_REFINABLE = "Leave out --refine."


def own_runtime(device: Device) -> Runtime:
    """Return the runtime of `device`, if this is the machine and release that it was calibrated on."""
    theirs, machine = device.manifest.runtime, device.manifest.machine
    if machine != Machine.here():
        raise InputError(
            f"{device.name}: it was calibrated on another machine ({machine.processor}), so timings "
            "from this one do not belong in it. Refine it there, or calibrate this machine."
        )
    ours = Runtime.here(theirs.provider, theirs.threads)
    if ours != theirs:
        raise InputError(
            f"{device.name}: it was calibrated with ONNX Runtime {theirs.version}, "
            f"and this is {ours.version}. Run `perfcast calibrate` again."
        )
    return ours


def refine(
    model: ModelLike,
    device: DeviceLike = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    dims: Mapping[str, int] | None = None,
    progress: Progress | None = None,
) -> Device:
    """Return `device` with measured times for the kernels of `model` that are uncalibrated or out of range.

    A kernel that cannot run alone is left as it was, so a prediction still names it. Nothing is saved.
    """
    found = load_calibrated(device, NOT_REFINABLE)
    runtime = own_runtime(found)
    graph = shape_model(open_model(model), Binding.of(shapes, dims))
    kernels = list_kernels(graph, found.manifest.facts)
    pairs = zip(kernels, price_kernels(kernels, found), strict=True)
    doubtful = {signature(kernel.node): kernel for kernel, (price, _) in pairs if price.basis in DOUBTFUL}
    refined = dict(found.manifest.refined)
    for done, (key, kernel) in enumerate(doubtful.items(), 1):
        if (time_s := _time_alone(kernel, graph.opset, runtime)) is not None:
            refined[key] = found.manifest.costs.anchor.unprofiled(np.array([time_s])).item()
        if progress:
            progress(done / len(doubtful))
    return structs.replace(found, manifest=structs.replace(found.manifest, refined=refined))


def _time_alone(kernel: Kernel, opset: int, runtime: Runtime) -> float | None:
    source = Source(kernel.layers[0], lone_model(kernel.node, kernel.contents, opset))
    try:
        with loaded(source, runtime, profile=True, optimize=False) as (session, _):
            samples = session.time(4, 50, 0.3)
            profiled = session.end_profile()
    except InputError:
        return None
    return sum(without_contention([min(each.times_s) for each in profiled], samples.best_s))
