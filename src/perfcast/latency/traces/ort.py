"""ONNX Runtime profiles: which events are kernels, and where each run lies."""

import msgspec
import numpy as np

from perfcast.latency.traces.events import Activity, Events
from perfcast.measure.profile import BODY_HOLDERS, KERNEL_SUFFIX

_COPIES = ("MemcpyFromHost", "MemcpyToHost")


def recognises(events: Events) -> bool:
    """Return whether ONNX Runtime wrote `events`."""
    return any(
        label.category == "Session" or (label.op and label.name.endswith(KERNEL_SUFFIX))
        for label in events.labels
    )


def activity(events: Events) -> Activity:
    """Return the work in a profile."""
    nodes = events.where(lambda label: label.name.endswith(KERNEL_SUFFIX) and label.op not in BODY_HOLDERS)
    copies = nodes & events.where(lambda label: label.op in _COPIES)
    runs = events.part(events.where(lambda label: label.name == "model_run"))
    notices = []
    if any(label.category == "Kernel" for label in events.labels) or copies.any():
        notices.append("These are the times of nodes on the host. A GPU may finish a node's work later.")
    if np.any(runs.start_us[1:] < runs.end_us[:-1]):
        notices.append("Runs overlap, so each kernel is counted in the run that started last before it.")
    labels = [
        msgspec.structs.replace(one, name=one.name.removesuffix(KERNEL_SUFFIX)) for one in events.labels
    ]
    named = msgspec.structs.replace(events, labels=labels)
    kernels = named.part(nodes & ~copies)
    if len(runs):
        starts_us, ends_us = runs.start_us, runs.end_us
    else:
        starts_us, ends_us = kernels.start_us[:1], np.sort(kernels.end_us)[-1:]
    return Activity(kernels, named.part(copies), named.part(slice(0)), starts_us, ends_us, tuple(notices))
