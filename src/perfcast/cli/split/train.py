"""perfcast split train"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.output import Views, progress_bar, tell
from perfcast.cli.split import planning


@click.command("train")
@click.argument("lookup")
@click.option("--blocks", required=True, metavar="DIR", help="The models' block tables.")
@click.option("-o", "--output", required=True, metavar="FILE", help="The policy to write.")
@click.option(
    "--objective", type=click.Choice(["bottleneck", "latency"]), default="bottleneck", show_default=True
)
@click.option("--hold-out", multiple=True, metavar="MODEL", help="Score this model, but do not train on it.")
@click.option(
    "--memory",
    "limits",
    multiple=True,
    metavar="4GiB|any",
    callback=options.parsed(planning.memory_limit),
    help="For parameters: once for both devices, or for each.",
)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, show_default=True)
@options.as_json
@options.force
def command(
    lookup: str,
    blocks: str,
    output: str,
    limits: tuple[int | None, ...],
    as_json: bool,
    force: bool,
    **settings: Any,
) -> None:
    """Learn a policy that picks split points, from a SplitRL lookup table."""
    from perfcast.core.files import check_writable
    from perfcast.split.rl.training import train_policy

    if len(limits) > 2:
        raise click.UsageError("A policy is for two devices. Give --memory once or twice.")
    check_writable(output, overwrite=force)
    memory_bytes = (limits[0], limits[-1]) if limits else (None, None)
    with progress_bar("Training") as progress:
        policy = train_policy(lookup, blocks, memory_bytes=memory_bytes, progress=progress, **settings)
    policy.save(output, overwrite=force)
    tell(f"Wrote {output}.")
    Views(as_json).emit(policy)
