"""TensorFlow timelines: which events are kernels, copies and host operators."""

import re

import numpy as np

from perfcast.core.units import plural
from perfcast.latency.traces.events import Activity, Events, Identifier, Mask, Times
from perfcast.latency.traces.patterns import Patterns


def recognises(events: Events) -> bool:
    """Return whether TensorFlow's `timeline` module wrote `events`."""
    return any(label.category == "Op" and label.op for label in events.labels) or any(
        lane.lower().endswith(" compute") for lane in events.lanes.values()
    )


def in_lane(events: Events, pattern: re.Pattern[str]) -> Mask:
    """Return which events are in a lane whose name matches."""
    processes = {process for process, lane in events.lanes.items() if pattern.search(lane)}
    return events.where(lambda label: label.process in processes)


def with_op(events: Events, pattern: re.Pattern[str]) -> Mask:
    """Return which events have an operator that matches."""
    return events.where(lambda label: pattern.search(label.op))


def activity(events: Events, patterns: Patterns) -> Activity:
    """Return the work in a timeline. Each stream's own lane repeats `stream:all`, so it is not read."""
    on_gpu, copies = in_lane(events, patterns["all_compute"]), in_lane(events, patterns["memcpy"])
    # Later versions list copies among the kernels too.
    transfers = with_op(events, patterns["memcpyH2D"]) | with_op(events, patterns["memcpyD2H"])
    starts_us = _run_starts_us(events)
    firsts = np.searchsorted(events.start_us, starts_us)
    notices = []
    if not on_gpu.any() and any("gpu" in lane.lower() for lane in events.lanes.values()):
        lanes = ", ".join(lane for lane in events.lanes.values() if not lane.endswith(" Tensors"))
        notices.append(
            f"No event is in a lane that matches {patterns['all_compute'].pattern!r}. The lanes are {lanes}. "
            "Name the kernels' lane with --pattern all_compute=REGEX, or record again with CUPTI."
        )
    if unnamed := int(events.where(lambda label: label.process not in events.lanes).sum()):
        notices.append(f"Left out {plural(unnamed, 'event')} in lanes that no process_name event names.")
    return Activity(
        events.part(on_gpu & ~transfers),
        events.part(copies if copies.any() else on_gpu & transfers),
        events.part(in_lane(events, patterns["replica_cpu"])),
        starts_us,
        np.maximum.reduceat(events.end_us, firsts),
        tuple(notices),
    )


def _run_starts_us(events: Events) -> Times:
    """Each device that takes part in a run opens it with one `_SOURCE` event."""
    sources = events.part(events.where(lambda label: label.name == "_SOURCE"))
    starts_us = [0.0]
    opened: set[Identifier] = set()
    for at, start_us in zip(sources.label_at, sources.start_us, strict=True):
        process = events.labels[at].process
        if process in opened and start_us > starts_us[-1]:
            starts_us.append(start_us)
            opened.clear()
        opened.add(process)
    return np.array(starts_us)
