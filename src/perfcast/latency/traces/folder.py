"""Every trace in a folder."""

from collections.abc import Mapping
from pathlib import Path

from perfcast.core.batch import Failure, map_items
from perfcast.core.errors import InputError, reason
from perfcast.core.files import StrPath
from perfcast.core.values import Progress
from perfcast.latency.traces.phase_table import phase_row
from perfcast.latency.traces.reading import TRACE_SUFFIX, checked_patterns, encodable, read_trace
from perfcast.latency.traces.results import Trace, TraceFolder


def read_traces(
    folder: StrPath,
    *,
    variant: str = "inference",
    patterns: Mapping[str, str] | None = None,
    for_table: bool = False,
    strict: bool = False,
    progress: Progress | None = None,
) -> TraceFolder:
    """Return what `read_trace` finds in each `.json` and `.gz` file in `folder`, and the files that failed.

    With `for_table`, a trace also fails if it gives no PerfNet columns or repeats a hashkey.
    """
    checked_patterns(variant, patterns)
    paths = _trace_files(folder)
    places = {path: at for at, path in enumerate(paths)}
    owners: dict[str, Path] = {}

    def read(path: Path) -> Trace:
        within = progress and (lambda share: progress((places[path] + share) / len(paths)))
        trace = read_trace(path, variant=variant, patterns=patterns, strict=strict, progress=within)
        if for_table:
            phase_row(trace)
            if (owner := owners.setdefault(trace.hashkey, path)) != path:
                raise InputError(f"{path}: {owner.name} has the same hashkey. Remove or rename one of them.")
        return trace

    traces, failures = map_items(read, paths, strict=strict)
    return TraceFolder(
        encodable(str(folder)),
        sum(trace.kernel_count for trace in traces),
        sum(trace.kernel_time_s for trace in traces),
        tuple(traces),
        tuple(Failure(encodable(failure.item), encodable(failure.error)) for failure in failures),
    )


def _trace_files(folder: StrPath) -> list[Path]:
    try:
        paths = sorted(
            path
            for path in Path(folder).iterdir()
            if TRACE_SUFFIX.search(path.name) and not path.name.startswith(".")
        )
    except OSError as error:
        raise InputError(f"{folder}: cannot list it: {reason(error)}. Give the path of a folder.") from None
    if not paths:
        raise InputError(f"{folder}: it holds no .json or .gz file. Give the folder that the traces are in.")
    return paths
