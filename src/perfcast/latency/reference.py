"""A fixed network of a millisecond or two, which tells how fast the machine is running just now."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perfcast.latency.bench import loaded
from perfcast.measure.runtime import Runtime
from perfcast.network.builder import Builder
from perfcast.network.layers import activate, conv
from perfcast.network.source import open_model


@contextmanager
def speedometer(runtime: Runtime) -> Iterator[Callable[[int], float]]:
    """Yield a function that runs the reference so many times and returns its best time."""
    b = Builder("reference")
    x = activate(b, conv(b, b.input(1, 32, 40, 40), 32, 3), "Relu")
    wide = conv(b, activate(b, conv(b, x, 128), "Silu"), 128, 3, groups=128)
    model = b.finish(b.op("Add", x, conv(b, conv(b, wide, 32), 32, 3)))
    with loaded(open_model(model), runtime) as (session, _):
        session.time(3)
        yield lambda runs: session.time(runs).best_s
