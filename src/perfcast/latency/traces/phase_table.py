"""PerfNet's table of phases: one row a trace, in milliseconds."""

from collections.abc import Sequence

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.table_writer import write_table
from perfcast.latency.traces.results import Trace


def phase_row(trace: Trace) -> dict[str, str | float]:
    """Return the hashkey and the phase columns of `trace`, or refuse it with the reason that it has none."""
    if trace.format != "tensorflow":
        raise InputError(
            f"{trace.source}: only a TensorFlow timeline gives PerfNet's columns. Use --json for its phases."
        )
    if trace.perfnet_ms is None:
        raise InputError(" ".join([f"{trace.source}: no phases: {trace.no_phases_reason}", *trace.notices]))
    return {"hashkey": trace.hashkey, **trace.perfnet_ms}


def write_phase_table(path: StrPath, traces: Sequence[Trace], *, overwrite: bool) -> None:
    """Write a row for each of `traces`, which are all of one variant."""
    rows = [phase_row(trace) for trace in traces]
    write_table(path, list(rows[0]), [list(row.values()) for row in rows], overwrite=overwrite)
