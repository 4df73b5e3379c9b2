"""The one reader of Chrome trace JSON, which all three profilers write."""

import codecs
import math
import re
from array import array
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, read_bytes
from perfcast.core.text import decode_text
from perfcast.core.values import Progress
from perfcast.latency.traces.events import Events, Identifier, Label

LIMIT_BYTES = 2 * 10**9
GIVE_A_TRACE = "Give a TensorFlow timeline, an ONNX Runtime profile or a PyTorch trace."
_UTF8_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{][^\0]")
_LATEST_US = 1e19  # admits a clock in nanoseconds, and keeps every sum finite
_PROGRESS_STEP = 1 << 15


class _Arguments(Struct, gc=False):
    name: Any = None
    op: Any = None
    op_name: Any = None


class _Event(Struct, gc=False):
    ph: str = ""
    name: str | None = None
    cat: str | None = None
    pid: Identifier = None
    tid: Identifier = None
    ts: float | None = None
    dur: float | None = None
    args: _Arguments | None = None


class _Document(Struct):
    events: list[Raw] = msgspec.field(name="traceEvents")


# Events stay as views into the file until their turn: as objects they would take several times its size.
_DOCUMENT = msgspec.json.Decoder(_Document | list[Raw])
_EVENT = msgspec.json.Decoder(_Event, strict=False)
_NO_ARGUMENTS = _Arguments()


def read_events(path: StrPath, progress: Progress | None = None) -> Events:
    """Return the complete events of the trace at `path`, which may be gzipped."""
    source = str(path)
    lanes: dict[Identifier, str] = {}
    labels: dict[Label, int] = {}
    label_at, starts_us, durations_us = array("i"), array("d"), array("d")
    origin_us = math.inf
    pending = _split(_as_utf8(read_bytes(path, LIMIT_BYTES), source), source)
    for at, raw in enumerate(pending):
        if progress and at % _PROGRESS_STEP == 0:
            progress(at / len(pending))
        event = _decode(raw, source, at)
        args, start_us, duration_us = event.args or _NO_ARGUMENTS, event.ts, event.dur
        if event.ph == "M":
            if event.name == "process_name":
                lanes[event.pid] = _text(args.name)
            continue
        if start_us is not None and -_LATEST_US < start_us < origin_us:
            origin_us = start_us
        if event.ph != "X":
            continue
        if start_us is None or not abs(start_us) < _LATEST_US:
            raise _bad_event(source, at, f"its 'ts' is {_shown(start_us)}, not a time")
        if duration_us is None or not 0 <= duration_us < _LATEST_US:
            raise _bad_event(source, at, f"its 'dur' is {_shown(duration_us)}, not a duration")
        # TensorFlow names an event for its operator, and keeps the node's name among the arguments.
        name = (_text(args.name) if args.op else "") or event.name or ""
        label = Label(event.pid, event.tid, event.cat or "", name, _text(args.op or args.op_name))
        label_at.append(labels.setdefault(label, len(labels)))
        starts_us.append(start_us)
        durations_us.append(duration_us)
    if not labels:
        raise InputError(f"{source}: it holds no timed events. {GIVE_A_TRACE}")
    del pending, raw  # frees the file's bytes before the columns are sorted
    start, duration = np.asarray(starts_us) - origin_us, np.asarray(durations_us)
    order = np.lexsort((-duration, start))  # of two that start together, the outer comes first
    return Events(lanes, list(labels), np.asarray(label_at)[order], start[order], duration[order])


def _as_utf8(data: bytes, source: str) -> memoryview:
    if _UTF8_JSON.match(data) and not data.endswith((b"\0", b"\x1a")):
        return memoryview(data)[len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8) :]
    try:
        text = decode_text(data, source)
    except InputError:
        raise InputError(f"{source}: this is not JSON text, plain or gzipped. {GIVE_A_TRACE}") from None
    if not text or text.isspace():
        raise InputError(f"{source}: it is empty. Record the trace again.")
    return memoryview(text.encode())


def _split(data: memoryview, source: str) -> Sequence[Raw]:
    try:
        document: _Document | list[Raw] = _DOCUMENT.decode(data)
    except (msgspec.ValidationError, RecursionError):
        raise InputError(f"{source}: this JSON holds no list of trace events. {GIVE_A_TRACE}") from None
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            raise InputError(
                f"{source}: it is cut short. Let the profiler finish, or copy it again."
            ) from None
        raise InputError(f"{source}: {error}. {GIVE_A_TRACE}") from None
    return document.events if isinstance(document, _Document) else document


def _decode(raw: Raw, source: str, at: int) -> _Event:
    try:
        try:
            return _EVENT.decode(raw)
        except (UnicodeDecodeError, msgspec.DecodeError):
            # Profilers copy names byte for byte, in whatever code page they are.
            return _EVENT.decode(decode_text(bytes(raw), source))
    except (msgspec.DecodeError, RecursionError) as error:
        raise _bad_event(source, at, str(error)) from None


def _bad_event(source: str, at: int, fault: str) -> InputError:
    return InputError(f"{source}: event {at + 1:,} cannot be used: {fault}. Record the trace again.")


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _shown(value: float | None) -> str:
    return "missing" if value is None else f"{value:g}"
