"""perfcast dvfs parse"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.dvfs import shared_options
from perfcast.cli.output import Views, tell


@click.command("parse")
@click.argument("path", metavar="FILE")
@click.option("-o", "--output", metavar="FOLDER", help="Write gpuPTXModel's three kinds of kernel file.")
@click.option("--histogram", is_flag=True, help="Also list how often each opcode occurs.")
@shared_options.nvcc_flags
@options.everything
@options.views
def command(
    path: str, output: str | None, histogram: bool, nvcc_flags: tuple[str, ...], **shown: Any
) -> None:
    """Count the instructions of a .ptx or .cu file.

    Gives each kernel's and device function's instruction mix, dependencies and loops. Try example:kernels.
    """
    from perfcast.dvfs.ptx.summary import parse_ptx
    from perfcast.report.dvfs.ptx import histogram_text

    views = Views(**shown)
    result = parse_ptx(path, nvcc_flags=nvcc_flags, kernel_files=output, overwrite=shown["force"])
    if output is not None:
        tell(
            f"Wrote the kernel files to {output}. Like the published ones, they leave some instructions out."
        )
    if histogram and not shown["as_json"]:
        click.echo(histogram_text(result))
    views.emit(result)
