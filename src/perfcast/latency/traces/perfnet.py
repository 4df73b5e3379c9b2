"""PerfNet's phase columns, from one run in a TensorFlow timeline."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from perfcast.latency.traces.events import US_PER_S, Events, Mask, Times
from perfcast.latency.traces.patterns import Patterns
from perfcast.latency.traces.results import NoPhasesError, Phases
from perfcast.latency.traces.tensorflow import in_lane, with_op


class PhaseColumns(Struct, frozen=True):
    """The columns, in PerfNet's order and spelling, and the same run in our terms."""

    times_ms: dict[str, float]
    phases: Phases
    notices: tuple[str, ...]


class _Run:
    """One run's lanes, and what had to be assumed about them."""

    def __init__(self, events: Events, start_us: float, patterns: Patterns) -> None:
        self.events = Events(
            events.lanes, events.labels, events.label_at, events.start_us - start_us, events.duration_us
        )
        self.patterns = patterns
        self.gpu = self.lane("all_compute")
        self.copies_in = with_op(self.gpu, patterns["memcpyH2D"])
        self.copies_out = with_op(self.gpu, patterns["memcpyD2H"])
        self.notices: list[str] = []

    def lane(self, pattern: str) -> Events:
        return self.events.part(in_lane(self.events, self.patterns[pattern]))

    def named(self, pattern: str, events: Events | None = None) -> Mask:
        search = self.patterns[pattern].search
        return (self.gpu if events is None else events).where(lambda label: search(label.name))

    def missing(self, what: str, pattern: str) -> NoPhasesError:
        return NoPhasesError(
            f"no event matches {self.patterns[pattern].pattern!r}, which marks {what}. "
            f"Choose another --variant, or set --pattern {pattern}=REGEX"
        )

    def kernels(self, chosen: Mask) -> Mask:
        if not chosen.any():
            raise NoPhasesError("the GPU ran only copies and layout changes. Check --variant and --pattern")
        return chosen

    def first_kernel(self) -> int:
        skipped = self.copies_in | self.named("input_copy") | self.named("compute_transpose_in")
        return int(self.kernels(~skipped).argmax())

    def transposes_us(self, pattern: str) -> Times:
        """Return what each event costs as a transpose: its own time, and the wait before it."""
        ends_us = self.gpu.end_us
        before_us = np.concatenate((self.gpu.start_us[:1], np.maximum.accumulate(ends_us)[:-1]))
        return np.where(self.named(pattern), np.maximum(ends_us - before_us, 0.0), 0.0)


def phase_columns(events: Events, start_us: float, variant: str, patterns: Patterns) -> PhaseColumns:
    """Return the columns of the run that starts at `start_us` and consists of `events`."""
    run = _Run(events, start_us, patterns)
    times_us = {name: round(float(time_us), 6) for name, time_us in VARIANTS[variant](run).items()}
    if negative := [name for name, time_us in times_us.items() if time_us < 0]:
        raise NoPhasesError(
            f"its events are out of order: {negative[0]} would be negative. Check --variant and --pattern"
        )
    prepare, execute, total = (times_us[f"{name}_time"] for name in ("preprocess", "execution", "sess"))
    copy_back = times_us.get("memcpy_retval")
    phases = Phases(
        prepare / US_PER_S,
        execute / US_PER_S,
        None if copy_back is None else copy_back / US_PER_S,
        max(round(total - prepare - execute - (copy_back or 0.0), 6), 0.0) / US_PER_S,
        total / US_PER_S,
    )
    return PhaseColumns({name: us / 1e3 for name, us in times_us.items()}, phases, tuple(run.notices))


def _inference(run: _Run) -> dict[str, float]:
    first = run.first_kernel()
    computing = run.kernels(~(run.copies_out | run.named("output_copy")))
    start_us, end_us = run.gpu.start_us[first], run.gpu.end_us[computing].max()
    transposes_us = run.transposes_us("compute_transpose_out")[first:]
    transposed = run.named("compute_transpose_out")[first:]
    transposed[0] = False  # the wait before the first kernel is already in preprocess_time
    execution_us = end_us - start_us - transposes_us[transposed][-1:].sum()
    return {"preprocess_time": start_us, "execution_time": execution_us, **_return_trip(run, end_us)}


def _tensorrt(run: _Run) -> dict[str, float]:
    if not (run.named("trt_engine", run.events) | with_op(run.events, run.patterns["trt_engine"])).any():
        raise run.missing("a TensorRT engine", "trt_engine")
    marked = run.named("trt_transpose_in")
    first = int(run.kernels(~(marked | run.copies_in | run.copies_out)).argmax())
    markers = np.flatnonzero(marked)
    start_us, execution_us = run.gpu.start_us[first], run.gpu.duration_us[first]
    if len(markers) > 1:
        if markers[1] == markers[0] + 1:
            raise NoPhasesError("no kernel lies between TensorRT's first two layout changes. Record it again")
        execution_us = run.gpu.start_us[markers[1]] - start_us
    end_us = run.gpu.end_us[~run.copies_out].max()
    return {"preprocess_time": start_us, "execution_time": execution_us, **_return_trip(run, end_us)}


def _return_trip(run: _Run, kernels_end_us: float) -> dict[str, float]:
    copies, host = run.lane("memcpy"), run.lane("replica_cpu")
    copies = copies.part(with_op(copies, run.patterns["memcpyD2H"])) or run.gpu.part(run.copies_out)
    results = host.part(run.named("retval", host))
    # Without a retval, an early copy is only a value that the host needed on the way.
    for what, found in (("result is returned", results), ("last copy to the host starts", copies)):
        if results and found and found.start_us[-1] < kernels_end_us:
            raise NoPhasesError(f"the {what} before the last kernel ends. Record it again")
    copied_us = copies.end_us.max(initial=kernels_end_us)
    returned_us = results.end_us.max(initial=copied_us)
    if copied_us == kernels_end_us:
        run.notices.append("Nothing is copied to the host after the last kernel, so memcpy_time is 0.")
    if not results:
        run.notices.append("There is no retval event, so retval_time is 0.")
    memcpy_us, retval_us = copied_us - kernels_end_us, returned_us - copied_us
    return {
        "memcpy_time": memcpy_us,
        "retval_time": retval_us,
        "retval_half_time": retval_us / 2,
        "memcpy_retval": memcpy_us + retval_us,
        "memcpy_retval_half": memcpy_us + retval_us / 2,
        "sess_time": returned_us,
    }


def _training(run: _Run) -> dict[str, float]:
    opening = run.named("first_calculate") & ~run.named("compute_transpose_in")
    closing = run.named("last_calculate")
    if not opening.any():
        raise run.missing("the start of the loss", "first_calculate")
    if not closing.any():
        raise run.missing("the end of the loss", "last_calculate")
    first, loss_first, loss_last = run.first_kernel(), int(opening.argmax()), int(closing.argmax())
    starts_us, ends_us = run.gpu.start_us, run.gpu.end_us
    out_us = run.transposes_us("compute_transpose_out")
    in_us = run.transposes_us("compute_transpose_in")[first:].sum()
    loss_us = ends_us[loss_last] - starts_us[loss_first] - out_us[loss_first + 1 : loss_last].sum()
    execution_us = ends_us.max() - starts_us[first] - loss_us - out_us.sum() - in_us
    forward_us = starts_us[loss_first] - starts_us[first]
    return {
        "preprocess_time": starts_us[first],
        "execution_time": execution_us,
        "forward_time": forward_us,
        "backward_time": execution_us - forward_us,
        "calculate_time": loss_us,
        "tranposeout_time": out_us.sum(),
        "tranposein_time": in_us,
        "sess_time": ends_us.max(),
    }


VARIANTS: dict[str, Callable[[_Run], dict[str, float]]] = {
    "inference": _inference,
    "training": _training,
    "tensorrt": _tensorrt,
}
