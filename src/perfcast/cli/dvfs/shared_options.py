"""Options that several `dvfs` commands share."""

from typing import TYPE_CHECKING, Any

import click

from perfcast.cli import options

if TYPE_CHECKING:
    from perfcast.dvfs.sweeps.values import Sweeps

_DATASET_KEYS = (
    *("default", "test", "benchmarks", "test_benchmarks", "gpu", "gpu_info"),
    *("ptx_folders", "counters", "skip_bad"),
)

default = click.option(
    "--default", metavar="MEM/CORE", help="The clocks that ratios are to, such as 3505/975."
)
nvcc_flags = click.option(
    "--nvcc-flag", "nvcc_flags", multiple=True, metavar="FLAG", help="For a .cu file, such as -arch=sm_80."
)
dataset = options.together(
    click.argument("data", metavar="SWEEPS"),
    default,
    click.option("--test", metavar="SWEEPS", help="A second dataset, all of whose programs are for testing."),
    click.option("--benchmarks", metavar="FILE", help="Train only on the programs that this file lists."),
    click.option("--test-benchmarks", metavar="FILE", help="Test on the programs that this file lists."),
    click.option("--gpu", metavar="NAME", help="The GPU's name, where the data has none or several."),
    click.option("--gpu-info", metavar="FOLDER", help="gpuPTXModel's clocks and idle powers of this GPU."),
    click.option(
        "--ptx-folder",
        "ptx_folders",
        multiple=True,
        metavar="FOLDER",
        help="Holds BENCHMARK.ptx, or a folder of kernel files, for each program.",
    ),
    click.option("--counters", metavar="FILE", help="A table of `benchmark` and profiler counters."),
    click.option("--skip-bad", is_flag=True, help="Leave out programs with a missing or faulty run."),
)


def take_sweeps(given: dict[str, Any]) -> "Sweeps":
    """Return the dataset that the `dataset` options name, and take those out of `given`."""
    from perfcast.dvfs.sweeps.reading import read_sweeps

    return read_sweeps(given.pop("data"), **{key: given.pop(key) for key in _DATASET_KEYS})
