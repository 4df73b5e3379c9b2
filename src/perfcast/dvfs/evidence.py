"""Reading what the user knows of the program to predict: its runs and its PTX."""

import os
from collections.abc import Mapping, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.dvfs.clocks import Clocks
from perfcast.dvfs.ptx.codes import Codes, encode_kernels
from perfcast.dvfs.ptx.source import load_module
from perfcast.dvfs.ptx.summary import unknown_opcodes
from perfcast.dvfs.sweeps.reading import read_recording
from perfcast.dvfs.sweeps.tables import UNNAMED
from perfcast.dvfs.sweeps.values import Program, Recording, Run, check_runs


class GivenRuns(Struct, frozen=True):
    """One program's runs, each at its own clocks."""

    source: str
    name: str | None = None
    runs: tuple[Run, ...] = ()
    gpu: str | None = None
    default: Clocks | None = None
    counters: Mapping[str, float] = {}
    notices: tuple[str, ...] = ()

    def check_default(self, default: Clocks) -> None:
        if all(run.clocks != default for run in self.runs):
            raise InputError(
                f"{self.source}: the run at the default clocks, {default}, is missing. "
                "Every ratio is to that run: measure it."
            )


def read_runs(
    runs: StrPath | Sequence[Run] | None, benchmark: str | None, default: Clocks | None
) -> GivenRuns:
    """Return the runs of one program. Repeats at a clock pair give their median."""
    if runs is None:
        return GivenRuns("--runs", default=default)
    if isinstance(runs, str | os.PathLike):
        source, recording = str(runs), read_recording(runs)
    else:
        source, recording = "The runs", Recording([Program(benchmark or UNNAMED, tuple(runs))])
    named = [
        one for one in recording.programs if benchmark is None or one.name.casefold() == benchmark.casefold()
    ]
    named = [one for one in named if one.name == benchmark] or named
    if len(named) != 1:
        names = ", ".join(one.name[:40] for one in recording.programs[:8]) + ", ..." * (
            len(recording.programs) > 8
        )
        fault = "several programs" if named else f"no program {benchmark!r}"
        raise InputError(f"{source}: it holds {fault} ({names}). Choose one with --benchmark.")
    program, notices = named[0], list(recording.notices)
    check_runs(program.name, program.runs)
    repeats: dict[Clocks, list[Run]] = {}
    for run in program.runs:
        repeats.setdefault(run.clocks, []).append(run)
    if repeated := [str(clocks) for clocks, found in repeats.items() if len(found) > 1]:
        notices.append(
            f"{source}: {program.name!r} is repeated at {', '.join(repeated[:5])}. The median is used."
        )
    merged = tuple(
        Run(
            clocks,
            median(one.time for one in found),
            median(one.power_w for one in found),
            found[0].counters,
            found[0].where,
        )
        for clocks, found in repeats.items()
    )
    return GivenRuns(
        source,
        program.name,
        merged,
        recording.gpu,
        default or recording.default,
        program.counters,
        tuple(notices),
    )


def read_kernels(
    path: StrPath, names: Sequence[str], nvcc_flags: Sequence[str]
) -> tuple[tuple[Codes, ...], tuple[str, ...]]:
    """Return the codes of the named kernels, or of all, and the notices about them."""
    module = load_module(path, nvcc_flags)
    kernels = [function for function in module.functions if function.kind == "kernel"]
    if unknown := set(names) - {kernel.name for kernel in kernels}:
        raise InputError(f"{path}: it has no kernel {min(unknown)!r}. `perfcast dvfs parse` lists them.")
    kept = [one for one in module.functions if not names or one.name in names or one.kind == "device"]
    encoded = encode_kernels(replace(module, functions=kept))
    codes = tuple(one for one in encoded.values() if len(one))
    if not codes:
        raise InputError(f"{path}: it has no kernel with instructions to predict from. Give one that has.")
    return codes, unknown_opcodes(module)[1]
