"""Reads a link's trace: how long each rate lasted."""

import numpy as np
from msgspec import Struct

from perfcast.core.documents import read_text
from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.table import parse_table
from perfcast.learn.linear import Floats
from perfcast.split.inputs.columns import amounts
from perfcast.split.inputs.lookup import LIMIT_BYTES

DURATION, RATE = "duration_s", "mbit_per_s"
EXAMPLE = "example:commute"


class Trace(Struct, frozen=True, eq=False):
    """The bytes that the link has carried by each of some times, from zero. After its end it repeats."""

    source: str
    times_s: Floats
    carried_bytes: Floats

    @classmethod
    def of(cls, source: str, durations_s: Floats, bytes_per_s: Floats) -> "Trace":
        """Return the trace of these rates."""
        trace = cls(source, np.cumsum([0, *durations_s]), np.cumsum([0, *(durations_s * bytes_per_s)]))
        if trace.carried_bytes[-1] < 1:
            raise InputError(
                f"{source}: this link never carries a byte. Give a trace with a rate above zero."
            )
        return trace

    def carried_by(self, times_s: Floats) -> Floats:
        """Return the bytes carried by each time."""
        laps, into_s = np.divmod(times_s, self.times_s[-1])
        carried: Floats = laps * self.carried_bytes[-1] + np.interp(into_s, self.times_s, self.carried_bytes)
        return carried

    def arrival_s(self, starts_s: Floats, size_bytes: float) -> Floats:
        """Return when the last byte is through, for each time at which sending starts."""
        if not size_bytes:
            return starts_s
        total = self.carried_bytes[-1]
        needed = self.carried_by(starts_s) + size_bytes
        laps = np.ceil(needed / total) - 1
        into = np.clip(needed - laps * total, 1e-9, total)
        ends = np.searchsorted(self.carried_bytes, into)  # the first row to reach it, whose rate is not zero
        share = (into - self.carried_bytes[ends - 1]) / (
            self.carried_bytes[ends] - self.carried_bytes[ends - 1]
        )
        arrivals_s: Floats = (
            laps * self.times_s[-1] + self.times_s[ends - 1] + share * np.diff(self.times_s)[ends - 1]
        )
        return arrivals_s


def read_trace(path: StrPath) -> Trace:
    """Return the trace in a table, or the built-in example."""
    if str(path).startswith("example:"):
        return _example(str(path))
    table = parse_table(read_text(path, LIMIT_BYTES), str(path), (DURATION, RATE))
    return Trace.of(str(path), amounts(table, DURATION), amounts(table, RATE) * 1e6 / 8)


def _example(name: str) -> Trace:
    """Ten made-up minutes that swing between 20 Mbit/s and 1 Gbit/s, with a tunnel."""
    if name != EXAMPLE:
        raise InputError(f"{name}: there is no such example. Choose {EXAMPLE}.")
    seconds = np.arange(600)
    mbit_per_s = 140 * np.exp(1.5 * np.sin(seconds / 37) + 0.4 * np.sin(seconds / 3.1))
    mbit_per_s[400:415] = 0
    return Trace.of(name, np.ones(600), mbit_per_s * 1e6 / 8)
